#include "backend/gpu/joining.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include <fmt/ranges.h>

#include "backend/gpu/lowering.hpp"
#include "backend/gpu/sweep.hpp"
#include "backend/gpu/text.hpp"
#include "ops/fused.hpp"

namespace tilewise::gpu {
namespace {

using Kind = Chain::Place::Kind;

/// More shared memory per block would reduce occupancy too far.
constexpr Index most_shared_bytes = Index{32} << 10;

/// The index, among the chain's operands and results, of a link's `stored` tensor.
int stored_tensor(const Chain& chain, const Chain::Link& link, int tensor) {
  int operands = 0;
  for (const Chain::Link& each : chain.links) {
    operands +=
        static_cast<int>(std::ranges::count(std::span(each.places).first(each.call.operands.size()),
                                            Kind::stored, &Chain::Place::kind));
  }
  return link.places[tensor].index + (link.call.writes(tensor) ? operands : 0);
}

/// Wraps `code` in a scope with its own addresses and block index.
std::string nested(const std::vector<std::string>& addresses, const std::string& block,
                   const std::string& code) {
  std::vector<std::string> parameters;
  for (int i = 0; i < count_of(addresses); ++i)
    parameters.push_back(fmt::format("char* const p{}", i));
  return fmt::format("[pool](const unsigned block, {}) {{\n{}}}({}, {});\n",
                     fmt::join(parameters, ", "), code, block, fmt::join(addresses, ", "));
}

std::string add_address(Action& action, Address address) {
  action.addresses.push_back(address);
  return fmt::format("p{}", action.addresses.size() - 1);
}

Call first_slab(const Chain& chain, const Chain::Link& link) {
  return chain.slab(link, Position(chain.pieces.size(), 0));
}

/// The offset of each scratch buffer in shared memory, followed by the total size.
std::vector<Index> room_offsets(const Chain& chain) {
  std::vector<Index> offsets(chain.rooms + 1, 0);
  for (const Chain::Link& link : chain.links) {
    const Call slab = first_slab(chain, link);
    for (int tensor = 0; tensor < slab.tensors(); ++tensor) {
      if (link.places[tensor].kind == Kind::scratch)
        offsets[link.places[tensor].index] = round_up(slab.layout(tensor).bytes(), 16);
    }
  }
  std::exclusive_scan(offsets.begin(), offsets.end(), offsets.begin(), reduction_bytes);
  return offsets;
}

/// The bytes from one slab to the next, along each cut.
Strides slab_strides(const Chain& chain, const Chain::Link& link, int tensor) {
  const Layout& whole = link.call.layout(tensor);
  Strides strides;
  for (int cut = 0; cut < count_of(chain.pieces); ++cut) {
    const int axis = follower(link.accesses(tensor), link.cuts[cut]);
    strides.push_back(axis == Split::uncut ? 0
                                           : whole.box[axis].size() / chain.pieces[cut] *
                                                 whole.strides[axis] * size_of(whole.dtype));
  }
  return strides;
}

}  // namespace

Recipe lower_batch(const Chain& chain, const std::vector<Recipe>& links) {
  Recipe batch;
  for (int i = 0; i < count_of(links); ++i) {
    const Address workspace = batch.reserve(links[i].workspace_bytes);
    batch.reread_bytes += links[i].reread_bytes;
    for (int stage = 0; stage < count_of(links[i].actions); ++stage) {
      if (stage == count_of(batch.actions)) batch.actions.emplace_back();
      std::vector<std::string> addresses;
      for (const auto [tensor, offset] : links[i].actions[stage].addresses) {
        addresses.push_back(
            add_address(batch.actions[stage],
                        tensor == Address::workspace
                            ? Address{tensor, workspace.offset + offset}
                            : Address{stored_tensor(chain, chain.links[i], tensor), offset}));
      }
      const auto& own = std::get<Routine>(links[i].actions[stage].work);
      auto& all = std::get<Routine>(batch.actions[stage].work);
      all.code += fmt::format("{}if (block < {}) {}", all.code.empty() ? "" : "else ",
                              all.blocks + own.blocks,
                              nested(addresses, fmt::format("block - {}", all.blocks), own.code));
      all.blocks += own.blocks;
      all.shared_bytes = std::max(all.shared_bytes, own.shared_bytes);
    }
  }
  return batch;
}

bool fits_a_block(const Chain& chain) {
  for (const Chain::Link& link : chain.links) {
    // A slab's code does not know where the slab lies, which random numbers depend on.
    const auto* fused = dynamic_cast<const Fused*>(link.call.op.get());
    if (fused == nullptr || fused->code.draws() ||
        std::ranges::count(link.places, Kind::combined, &Chain::Place::kind) > 0) {
      return false;
    }
    // Results that are reduced along different axes would need a workspace.
    const Call slab = first_slab(chain, link);
    std::set<Shape> shapes = {shape_of(slab.loops)};
    for (const Layout& result : slab.results) shapes.insert(result.shape());
    if (shapes.size() > 2) return false;
  }
  return room_offsets(chain).back() <= most_shared_bytes;
}

Recipe lower_chain(const Chain& chain, const Settings& settings) {
  Settings one_block = settings;
  one_block.busy_threads = block_threads;
  const std::vector<Index> rooms = room_offsets(chain);
  std::vector<std::string> cuts;
  while (cuts.size() < chain.pieces.size()) cuts.push_back(fmt::format("cut{}", cuts.size()));
  std::string code = "using I = long long;\n" + unravel("block", cuts, chain.pieces);
  Action action;
  for (const Chain::Link& link : chain.links) {
    Call slab = first_slab(chain, link);
    std::vector<std::string> starts;
    for (int tensor = 0; tensor < slab.tensors(); ++tensor) {
      Index& misalignment = slab.offsets[tensor];
      if (link.places[tensor].kind == Kind::scratch) {
        starts.push_back(fmt::format("pool + {}", rooms[link.places[tensor].index]));
        misalignment = 0;
        continue;
      }
      starts.push_back(add_address(action, {stored_tensor(chain, link, tensor)}));
      const Strides strides = slab_strides(chain, link, tensor);
      for (int cut = 0; cut < count_of(cuts); ++cut) {
        starts.back() += fmt::format(" + {} * {}", cuts[cut], strides[cut]);
        misalignment = std::gcd(misalignment, strides[cut]);
      }
    }
    const Recipe pass = lower_fused(slab, one_block);
    ensure(pass.actions.size() == 1, "a link takes more than one launch");
    std::vector<std::string> addresses;
    for (const Address address : pass.actions[0].addresses)
      addresses.push_back(starts[address.tensor]);
    const auto& routine = std::get<Routine>(pass.actions[0].work);
    code += fmt::format("for (unsigned turn = 0; turn < {}; ++turn) {}__syncthreads();\n",
                        routine.blocks, nested(addresses, "turn", routine.code));
  }
  action.work = Routine{code, entries(chain.pieces), rooms.back()};
  return {{action}};
}

}  // namespace tilewise::gpu
