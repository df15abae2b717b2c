#include "data/scatter.hpp"

#include <nlohmann/json.hpp>

namespace tilewise {
namespace {

using Json = nlohmann::json;

/// The first character of a message, so that all ranks end with the same status.
constexpr char input_fault = 'i';
constexpr char other_fault = 'r';

std::string packed(const std::vector<Need>& needs) {
  Json all = Json::array();
  for (const auto& [field, shape, layout] : needs)
    all.push_back(
        {field, shape, layout.dtype, corner_of(layout.box), layout.shape(), layout.strides});
  return all.dump();
}

std::vector<Need> unpacked(std::string_view text) {
  std::vector<Need> needs;
  for (const Json& entry : Json::parse(text)) {
    auto [field, shape, dtype, corner, size, strides] =
        entry.get<std::tuple<std::string, Shape, DType, Position, Shape, Strides>>();
    Box box;
    for (int axis = 0; axis < count_of(size); ++axis)
      box.push_back({corner[axis], corner[axis] + size[axis]});
    needs.push_back({std::move(field), std::move(shape), {dtype, box, std::move(strides)}});
  }
  return needs;
}

}  // namespace

Scatter::Scatter(Communicator& ranks, std::vector<Need> own) : ranks_(ranks), own_(std::move(own)) {
  std::erase_if(own_, [](const Need& need) { return need.box.bytes() == 0; });
  ranks_.collect(packed(own_), [&](std::string_view text) {
    for (const Need& need : by_rank_.emplace_back(unpacked(text))) {
      if (std::ranges::count(to_read_, need) == 0) to_read_.push_back(need);
    }
  });
}

std::shared_ptr<const Delivery> Scatter::run(Loader& loader,
                                             const std::shared_ptr<const Dataset>& dataset,
                                             const std::vector<Draw>& draws) const {
  std::vector<Message> messages;
  if (ranks_.rank() > 0) {
    const std::string fault = ranks_.broadcast(std::string());
    if (fault.starts_with(other_fault)) throw std::runtime_error(fault.substr(1));
    if (!fault.empty()) throw InputError(fault.substr(1));
    auto delivery = std::make_shared<const Delivery>(Order{dataset, draws, own_});
    for (const Need& need : own_) messages.push_back({0, delivery->of(need)});
    ranks_.send_and_receive({}, messages);
    return delivery;
  }
  std::shared_ptr<const Delivery> delivery;
  try {
    delivery = loader.deliver({dataset, draws, to_read_});
  } catch (const std::exception& fault) {
    // An exception from the caller's own code counts as bad input.
    const bool is_input = dynamic_cast<const InputError*>(&fault) != nullptr ||
                          dynamic_cast<const std::runtime_error*>(&fault) == nullptr;
    ranks_.broadcast(
        fmt::format("{}{}", is_input ? input_fault : other_fault,
                    *fault.what() == '\0' ? "rank 0 cannot load a sample." : fault.what()));
    throw;
  }
  ranks_.broadcast(std::string());
  for (int peer = 1; peer < ranks_.size(); ++peer) {
    for (const Need& need : by_rank_[peer]) messages.push_back({peer, delivery->of(need)});
  }
  ranks_.send_and_receive(messages, {});
  return delivery;
}

}  // namespace tilewise
