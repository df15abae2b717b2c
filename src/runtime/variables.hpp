#pragma once

#include <functional>
#include <map>

#include "compiler/program.hpp"
#include "device/driver.hpp"

namespace tilewise {

/// Writes some of a tensor's entries, counted in row-major order.
using EntrySource = std::function<void(Index first, std::span<double> values)>;

/// One rank's part of the weights, optimizer state and hyperparameters. Every plan shares them.
/// Entries count in row-major order of the whole tensor.
class Variables {
 public:
  Variables(const Backends& backends, gpu::Driver* driver, int rank)
      : backends_(backends), driver_(driver), rank_(rank) {}

  /// Creates the variable if it is new, and returns its memory, which never moves.
  std::byte* declare(const Declaration& variable);
  /// No plan that has declared one may run again.
  void clear() { slots_.clear(); }
  bool has(const std::string& name) const { return slots_.contains(name); }
  const Type& type(const std::string& name) const { return slots_.at(name).type; }
  const Shape& shape(const std::string& name) const { return type(name).shape; }
  std::vector<std::string> names() const;

  /// Hands over this rank's box and its entries, on the host. Of the ranks that store the same box,
  /// one does so.
  void lend(const std::string& name,
            const std::function<void(const Box&, const std::byte*)>& use) const;
  /// Has the entries of this rank's box written, on the host.
  void replace(const std::string& name, const std::function<void(const Box&, std::byte*)>& write);

  /// Asks `source` for the entries that this rank stores.
  void fill(const std::string& name, const EntrySource& source);
  /// Replaces each entry that this rank stores by a function of its index and its value.
  void change(const std::string& name, const std::function<double(Index, double)>& next);
  /// Does nothing on a rank that does not store the entry.
  void write(const std::string& name, Index entry, double value);
  /// Some entries, with 0 for those that another rank answers for, so that the ranks' add up.
  std::vector<double> share(const std::string& name, Interval range) const;

  Index bytes() const;

 private:
  struct Slot {
    Type type;
    Distribution home;
    Device device;
    Memory memory;
  };

  /// Calls `visit(first, entries)` for each stored run within `range`, as a span of its own type.
  /// It either reads them or `writes` them all. A GPU's pass through a copy on the host.
  template <class Visit>
  void for_each_stored(const Slot& slot, Interval range, bool writes, Visit visit) const;

  Backends backends_;
  gpu::Driver* driver_;
  int rank_;
  std::map<std::string, Slot> slots_;
};

/// Widens dense entries.
Array to_array(const std::byte* data, const Type& type);

}  // namespace tilewise
