#pragma once

#include "io/dataset.hpp"
#include "proto/readers.pb.h"
#include "scalar/philox.hpp"
#include "schema/messages.hpp"

namespace tilewise {

/// What a reader needs besides its own settings.
struct ReaderContext {
  RandomStream stream;
  /// The number of classes that an earlier reader had, or 0.
  Index classes;
  Notices& notices;
};

/// Opens a reader's files, checks them, and applies its transforms.
Dataset open_dataset(const proto::Reader& reader, const ReaderContext& context);

}  // namespace tilewise
