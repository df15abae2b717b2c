#pragma once

#include "data/cache.hpp"
#include "data/given.hpp"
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
  /// Null if caching is off.
  SampleCache* cache = nullptr;
  /// The in-memory data supplied for this reader's role, or null.
  const GivenData* given = nullptr;
  bool loads_on_all_ranks = false;
  /// An earlier reader's orientation, used if this reader sets none. May be empty.
  std::string orientation;
};

/// Opens a reader's files, checks them, and applies its transforms.
Dataset open_dataset(const proto::Reader& reader, const ReaderContext& context);

/// Adds the NaN check, the cache and the reader's transforms to a raw data set.
void finish_dataset(const proto::Reader& reader, const ReaderContext& context, Dataset& dataset);

/// The paths of the files that a reader names. `*` is a wildcard.
Names files_of(const proto::Reader& reader);

/// Returns `value`. Throws if it is empty.
std::string required(const std::string& value, std::string_view field);

/// Each function opens a raw data set, without the NaN check or transforms.
namespace readers {

Dataset mnist(const proto::Reader& reader, const ReaderContext& context);
Dataset numpy(const proto::Reader& reader, const ReaderContext& context);
Dataset numpy_npz(const proto::Reader& reader, const ReaderContext& context);
Dataset synthetic(const proto::Reader& reader, const ReaderContext& context);
Dataset volumes(const proto::Reader& reader, const ReaderContext& context);
Dataset hdf5(const proto::Reader& reader, const ReaderContext& context);
Dataset csv(const proto::Reader& reader, const ReaderContext& context);
Dataset cifar10(const proto::Reader& reader, const ReaderContext& context);
Dataset imagenet(const proto::Reader& reader, const ReaderContext& context);
Dataset python(const proto::Reader& reader, const ReaderContext& context);
Dataset python_dataset(const proto::Reader& reader, const ReaderContext& context);

}  // namespace readers
}  // namespace tilewise
