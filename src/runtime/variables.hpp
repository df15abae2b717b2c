#pragma once

#include <map>
#include <span>
#include <string>

#include "compiler/program.hpp"

namespace tilewise {

/// One rank's weights, optimizer state and hyperparameters. Every plan shares them.
class Variables {
 public:
  explicit Variables(const Backend& backend) : backend_(backend) {}

  /// Creates the variable if it is new, and returns its memory, which never moves.
  std::byte* declare(const Declaration& variable);

  Array read(const std::string& name) const;
  /// Entries count in row-major order.
  double read(const std::string& name, Index entry) const;
  void write(const std::string& name, std::span<const double> values, Index first = 0);
  void write(const std::string& name, Index entry, double value) {
    write(name, {&value, 1}, entry);
  }

  Index bytes() const;

 private:
  struct Slot {
    Type type;
    Memory memory;
  };

  const Backend& backend_;
  std::map<std::string, Slot> slots_;
};

/// Widens dense entries.
Array to_array(const std::byte* data, const Type& type);

}  // namespace tilewise
