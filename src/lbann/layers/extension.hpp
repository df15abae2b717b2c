#pragma once

#include <map>
#include "ir/op.hpp"
#include "lbann/layers/layer.hpp"
#include "proto/operators.pb.h"

namespace tilewise {

// The interface that an extension library implements. docs/guides/extending.md describes it.

using UserSettings = std::map<std::string, double>;

/// An entry-wise function of real tensors of one shape, written with `map` and arithmetic.
struct UserOperator {
  std::string name;
  std::string summary;
  int inputs = 1;
  /// The settings that an experiment may override, with their default values.
  UserSettings defaults;
  std::function<Value(const Values& inputs, const UserSettings&)> value;
  /// Returns one gradient per input. If unset, `value` is differentiated automatically.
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

/// Each library is loaded once and never unloaded.
const Extension& load_extension(const std::string& path);

/// The operator that an experiment names, with its settings filled in.
struct BoundOperator {
  int inputs;
  std::string description;
  std::function<Value(const Values&)> apply;
};
BoundOperator bind_operator(const proto::ExternalOperator& config);

}  // namespace tilewise

/// Declares a library's entry point. The body that follows adds to `extension`.
#define TILEWISE_EXTENSION(extension)                                                \
  extern "C" __attribute__((visibility("default"))) const char* tilewise_version() { \
    return TILEWISE_VERSION;                                                         \
  }                                                                                  \
  extern "C" __attribute__((visibility("default"))) void tilewise_extend(            \
      tilewise::Extension&(extension))
