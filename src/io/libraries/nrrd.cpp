#include <NrrdIO.h>

#include <filesystem>
#include <mutex>

#include "base/text.hpp"
#include "io/formats/raw.hpp"
#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {
namespace {

struct LoadedNrrd {
  /// Without `with_data` it reads just the header, and leaves a single data file open.
  LoadedNrrd(const std::string& path, bool with_data) {
    // The library keeps its errors in a global list.
    static std::mutex guard;
    const std::scoped_lock lock(guard);
    state->skipData = state->keepNrrdDataFileOpen = with_data ? AIR_FALSE : AIR_TRUE;
    if (nrrdLoad(array.get(), path.c_str(), state.get()) == 0) {
      data.reset(std::exchange(state->dataFile, nullptr));
      return;
    }
    const std::unique_ptr<char, void (*)(void*)> report(biffGetDone(NRRD), std::free);
    const std::string_view lines = trimmed(report.get());
    const std::string_view cause = lines.substr(lines.rfind("[nrrd]"));
    reject("cannot read '{}' as NRRD: {}. Copy or write it again.", path,
           trimmed(cause.substr(cause.find(':') + 1)));
  }

  std::unique_ptr<Nrrd, Nrrd* (*)(Nrrd*)> array{nrrdNew(), nrrdNuke};
  std::unique_ptr<NrrdIoState, NrrdIoState* (*)(NrrdIoState*)> state{nrrdIoStateNew(),
                                                                     nrrdIoStateNix};
  std::unique_ptr<FILE, int (*)(FILE*)> data{nullptr, fclose};
};

std::optional<Geometry> geometry_of(const Nrrd& array, const Axes& space) {
  if (space.empty()) return std::nullopt;
  VoxelAffine affine = Geometry().affine;
  bool has_directions = array.spaceDim > 0;
  std::vector<double> spacing;
  for (int i = 0; const int axis : space) {
    const NrrdAxisInfo& facts = array.axis[axis];
    has_directions = has_directions && std::isfinite(facts.spaceDirection[0]);
    for (unsigned k = 0; k < std::min(array.spaceDim, 3U); ++k) {
      affine.steps[i][k] = facts.spaceDirection[k];
      affine.origin[k] = std::isfinite(array.spaceOrigin[k]) ? array.spaceOrigin[k] : 0;
    }
    spacing.insert(spacing.begin(), facts.spacing);
    ++i;
  }
  if (!has_directions)
    return Geometry::of_grid({space.rbegin(), space.rend()}, spacing)
        .rearranged(axis_range(0, static_cast<int>(array.dim)));
  const int world = array.space;
  const bool is_ras =
      world == nrrdSpaceRightAnteriorSuperior || world == nrrdSpaceRightAnteriorSuperiorTime;
  const bool is_las =
      world == nrrdSpaceLeftAnteriorSuperior || world == nrrdSpaceLeftAnteriorSuperiorTime;
  const bool is_lps =
      world == nrrdSpaceLeftPosteriorSuperior || world == nrrdSpaceLeftPosteriorSuperiorTime;
  if (is_ras) affine = with_xy_negated(affine);
  if (is_las) {
    affine.origin[1] *= -1;
    for (VoxelAffine::Vector& step : affine.steps) step[1] *= -1;
  }
  Geometry geometry = Geometry::of_lps(space, affine);
  geometry.is_oriented = geometry.is_oriented && (is_ras || is_las || is_lps);
  return geometry;
}

}  // namespace

Scan open_nrrd(const ScanRequest& request) {
  const std::string name = name_in_file("", request.path);
  const LoadedNrrd header(request.path, false);
  const Nrrd& array = *header.array;
  const NrrdIoState& state = *header.state;
  constexpr std::array types = {"?",  "i1", "u1", "i2", "u2", "i4",
                                "u4", "i8", "u8", "f4", "f8", "block"};
  const Encoding native = parse_encoding(types.at(array.type), name);
  Shape stored;
  Axes space;
  int channels = new_axis;
  for (int axis = 0; axis < static_cast<int>(array.dim); ++axis) {
    const NrrdAxisInfo& facts = array.axis[axis];
    stored.insert(stored.begin(), static_cast<Index>(facts.size));
    const bool is_space = array.spaceDim > 0
                              ? std::isfinite(facts.spaceDirection[0])
                              : facts.kind == nrrdKindUnknown || nrrdKindIsDomain(facts.kind) != 0;
    if (is_space && space.size() < 3) {
      space.push_back(axis);
    } else if (channels == new_axis) {
      channels = axis;
    }
  }
  Volume volume;
  const bool is_raw = state.encoding == nrrdEncodingRaw;
  if (header.data && (is_raw || (state.encoding == nrrdEncodingGzip && state.byteSkip >= 0))) {
    const std::filesystem::path file =
        state.dataFNArr->len > 0
            ? std::filesystem::path(request.path).parent_path() / state.dataFN[0]
            : std::filesystem::path(request.path);
    const auto bytes = std::make_shared<const OpenFile>(file);
    const Index start = ftell(header.data.get());
    const Encoding encoding{native.kind, native.size, state.endian == airEndianBig};
    volume = is_raw
                 ? raw_volume(name, stored, encoding, plain_bytes(bytes), start)
                 : raw_volume(name, stored, encoding, inflated_bytes(bytes, start), state.byteSkip);
  } else {
    volume = loaded_on_demand(name, stored, [=, path = request.path] {
      const auto whole = std::make_shared<LoadedNrrd>(path, true);
      const std::span bytes(
          static_cast<const std::byte*>(whole->array->data),
          nrrdElementNumber(whole->array.get()) * nrrdElementSize(whole->array.get()));
      return raw_volume(name, stored, native, source_of({whole, bytes}), 0);
    });
  }
  const std::optional<Geometry> geometry = geometry_of(array, space);
  return {reversed(volume), geometry, geometry ? std::optional(channels) : std::nullopt};
}

}  // namespace tilewise::libraries
