#pragma once

#include <functional>
#include <map>
#include <set>

#include "compiler/program.hpp"
#include "device/driver.hpp"

namespace tilewise {

/// Writes some of a tensor's entries, counted in row-major order.
using EntrySource = std::function<void(Index first, std::span<double> values)>;

/// One rank's shards of the weights, optimizer state and hyperparameters. All programs share them.
/// Entries count in row-major order of the whole tensor.
class Variables {
 public:
  Variables(const Backends& backends, gpu::Driver* driver, int rank)
      : backends_(backends), driver_(driver), rank_(rank) {}

  /// This rank's shard of a variable: dense and row-major.
  struct Shard {
    Type type;
    Distribution sharding;
    Device device = Device::cpu;
    Memory memory;
    /// Another owner relies on the contents, so the first write must go to other memory.
    bool is_copy_on_write = false;
    /// That memory, once it has been allocated.
    Memory spare;
  };

  /// Creates the variable if it is new.
  void declare(const Declaration& variable);
  /// Creates or replaces the variable, in the caller's memory. Updates are written there.
  void adopt(const Declaration& variable, Memory memory);
  /// `declare` uses these, without a copy, for variables of the same type, sharding and device.
  void offer(std::map<std::string, Shard> shards) { offers_ = std::move(shards); }
  /// True if the variable was created from an offer, and so has its values already.
  bool was_offered(const std::string& name) const { return taken_offers_.contains(name); }
  /// Makes the variable copy-on-write, and returns it for a later `offer`.
  Shard borrow(const std::string& name);
  /// For a variable that no program will use again.
  void erase(const std::string& name) { slots_.erase(name); }
  void clear();

  /// Valid until `generation` changes.
  std::byte* address(const std::string& name) const { return slots_.at(name).memory.get(); }
  /// Where a copy-on-write variable's first write goes, or else null. It allocates if need be.
  std::byte* spare(const std::string& name);
  /// Moves a variable to its spare memory, which has been given its new contents.
  void use_spare(const std::string& name);
  /// Moves a copy-on-write variable to its spare memory, with a copy of its contents.
  void make_writable(const std::string& name);
  /// Changes whenever a variable's memory moves.
  Index generation() const { return generation_; }
  /// The bytes that `replace` and copy-on-write have copied so far, scalars aside.
  Index copied_bytes() const { return copied_bytes_; }

  bool has(const std::string& name) const { return slots_.contains(name); }
  const Type& type(const std::string& name) const { return slots_.at(name).type; }
  const Shape& shape(const std::string& name) const { return type(name).shape; }
  std::vector<std::string> names() const;

  /// Passes this rank's box and its entries to `use`, on the host. Only one replica of each box
  /// does.
  void lend(const std::string& name,
            const std::function<void(const Box&, const std::byte*)>& use) const;
  /// `write` fills this rank's box, on the host.
  void replace(const std::string& name, const std::function<void(const Box&, std::byte*)>& write);

  /// Asks `source` for the entries that this rank stores.
  void fill(const std::string& name, const EntrySource& source);
  /// Replaces each entry that this rank stores by a function of its index and its value.
  void change(const std::string& name, const std::function<double(Index, double)>& next);
  /// Does nothing on a rank that does not store the entry.
  void write(const std::string& name, Index entry, double value);
  /// Some entries, with 0 for those that another rank owns, so that an all-reduce gives them all.
  std::vector<double> share(const std::string& name, Interval range) const;

  Index bytes() const;
  Index bytes_of(const Shard& slot) const;

 private:
  const Shard& writable(const std::string& name);

  /// Calls `visit(first, entries)` for each stored run within `range`, as a span of its own type.
  /// It either reads them or `writes` them all. A GPU's entries are staged on the host.
  template <class Visit>
  void for_each_stored(const Shard& slot, Interval range, bool writes, Visit visit) const;

  Backends backends_;
  gpu::Driver* driver_;
  int rank_;
  std::map<std::string, Shard> slots_;
  std::map<std::string, Shard> offers_;
  std::set<std::string> taken_offers_;
  Index generation_ = 0;
  Index copied_bytes_ = 0;
};

using Shards = std::map<std::string, Variables::Shard>;

/// Converts dense entries to double.
Array to_array(const std::byte* data, const Type& type);

}  // namespace tilewise
