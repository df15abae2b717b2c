#pragma once

#include <map>
#include "ir/op.hpp"
#include "layers/layer.hpp"
#include "proto/operators.pb.h"

namespace tilewise {

// What a user's library fills in. docs/extending.md describes it.

using UserSettings = std::map<std::string, double>;

/// An entry-wise function of real tensors of one shape, written with `map` and arithmetic.
struct UserOperator {
  std::string name;
  std::string summary;
  int inputs = 1;
  /// An experiment may set these, and no others.
  UserSettings defaults;
  std::function<Value(const Values& inputs, const UserSettings&)> value;
  /// For each input. Without it, the gradient follows from `value`.
  std::function<Values(const Backward&, const UserSettings&)> gradient;
};

struct UserLayer {
  std::string name;
  std::string summary;
  UserSettings defaults;
  std::function<Value(LayerScope&, const UserSettings&)> define;
};

struct Extension {
  std::vector<UserOperator> operators;
  std::vector<UserLayer> layers;
};

/// Each library is loaded once, and stays.
const Extension& load_extension(const std::string& path);

/// The operator that an experiment names, with its settings filled in.
struct BoundOperator {
  int inputs;
  std::string description;
  std::function<Value(const Values&)> apply;
};
BoundOperator bind_operator(const proto::ExternalOperator& config);

}  // namespace tilewise

/// Begins the one function of a library, whose body adds to `extension`.
#define TILEWISE_EXTENSION(extension)                                                \
  extern "C" __attribute__((visibility("default"))) const char* tilewise_version() { \
    return TILEWISE_VERSION;                                                         \
  }                                                                                  \
  extern "C" __attribute__((visibility("default"))) void tilewise_extend(            \
      tilewise::Extension&(extension))
