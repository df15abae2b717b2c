#pragma once

#include "io/cache.hpp"
#include "io/given.hpp"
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
  /// Null for none.
  SampleCache* cache = nullptr;
  /// What a program has handed over for this reader's role. Null for none.
  const GivenData* given = nullptr;
  bool loads_on_all_ranks = false;
  /// That of an earlier reader's scans, for a reader that sets none. It may be empty.
  std::string orientation;
};

/// Opens a reader's files, checks them, and applies its transforms.
Dataset open_dataset(const proto::Reader& reader, const ReaderContext& context);

/// Puts a data set of files as they are behind the reader's guard and transforms.
void finish_dataset(const proto::Reader& reader, const ReaderContext& context, Dataset& dataset);

/// The paths of the files that a reader names. A `*` stands for any part of a name.
Names files_of(const proto::Reader& reader);

/// Rejects a setting that is empty.
std::string required(const std::string& value, std::string_view field);

/// Each kind opens its files as they are.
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
