#include "io/formats/hdf5.hpp"

#include <hdf5.h>
#include <cmath>
#include <filesystem>
#include <map>
#include <mutex>
#include <ranges>
#include <regex>
#include "base/open_file.hpp"
#include "base/text.hpp"
#include "io/formats/compression.hpp"

namespace tilewise {

std::unique_lock<std::recursive_mutex> enter_hdf5() {
  static std::recursive_mutex guard;
  std::unique_lock lock(guard);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return lock;
}

namespace {

namespace fs = std::filesystem;

constexpr int max_virtual_depth = 8;

/// The file is open with other settings, as in h5py or in a SWMR writer.
class AccessMismatch : public InputError {
 public:
  using InputError::InputError;
};

/// The innermost cause of the last call's failure.
std::string last_failure(const std::string& name) {
  std::vector<std::string> causes;
  const auto take = [](unsigned, const H5E_error2_t* error, void* all) -> herr_t {
    if (error->desc != nullptr)
      static_cast<std::vector<std::string>*>(all)->emplace_back(error->desc);
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take, &causes);
  std::string cause = causes.empty() ? "" : causes[0].substr(0, causes[0].find('\n'));
  if (cause.starts_with("file locking") || cause.starts_with("SWMR") ||
      cause.starts_with("file is already open for write"))
    throw AccessMismatch(
        fmt::format("HDF5 cannot use {}, which is open already: {}. Close it first.", name, cause));
  return cause;
}

/// Returns `result`, or throws with HDF5's cause if `result` is negative.
template <class Result> Result checked(Result result, const std::string& name) {
  if (result < 0)
    reject("HDF5 cannot use {}: {}. Copy or write it again.", name, last_failure(name));
  return result;
}

class Handle {
 public:
  Handle(hid_t id, const std::string& name) : id_(checked(id, name)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    const auto lock = enter_hdf5();
    H5Idec_ref(id_);
  }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

/// Disables file locking, which many cluster file systems do not support.
hid_t unlocked_access() {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(access, false, true);
  return access;
}

/// One way to open a file for reading.
struct Access {
  bool locks;
  bool ignores_disabled_locks;
  unsigned flags;

  hid_t open(const std::string& path) const {
    const std::string name = name_in_file("", path);
    const Handle settings(H5Pcreate(H5P_FILE_ACCESS), name);
    H5Pset_file_locking(*settings, locks, ignores_disabled_locks);
    return checked(H5Fopen(path.c_str(), flags, *settings), name);
  }
};

/// Reads a string through `get(buffer, size)`, which returns the string's length.
template <class Get> std::string text_from(const Get& get) {
  std::string text(std::max<Index>(get(nullptr, 0), 0), '\0');
  get(text.data(), text.size() + 1);
  return text;
}

/// Empty unless the attribute is one string.
std::string text_attribute(hid_t object, const std::string& key, const std::string& name) {
  if (H5Aexists(object, key.c_str()) <= 0) return "";
  const Handle attribute(H5Aopen(object, key.c_str(), H5P_DEFAULT), name);
  const Handle type(H5Aget_type(*attribute), name);
  if (H5Tget_class(*type) != H5T_STRING ||
      H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute), name)) != 1)
    return "";
  if (H5Tis_variable_str(*type) > 0) {
    char* text = nullptr;
    checked(H5Aread(*attribute, *type, static_cast<void*>(&text)), name);
    const std::unique_ptr<void, herr_t (*)(void*)> release(text, H5free_memory);
    return text == nullptr ? "" : text;
  }
  std::string text(H5Tget_size(*type), '\0');
  checked(H5Aread(*attribute, *type, text.data()), name);
  return text.substr(0, text.find('\0'));
}

std::vector<double> number_attribute(hid_t object, const std::string& key,
                                     const std::string& name) {
  if (H5Aexists(object, key.c_str()) <= 0) return {};
  const Handle attribute(H5Aopen(object, key.c_str(), H5P_DEFAULT), name);
  if (H5Tget_class(*Handle(H5Aget_type(*attribute), name)) == H5T_STRING) {
    const std::string text = text_attribute(object, key, name);
    if (text == "true" || text == "false") return {text == "true" ? 1.0 : 0.0};
    const std::optional<double> number = parse_number(trimmed(text));
    if (!number) reject("{} has the {} \"{:.60}\". Use a number.", name, key, text);
    return {*number};
  }
  std::vector<double> numbers(
      checked(H5Sget_simple_extent_npoints(*Handle(H5Aget_space(*attribute), name)), name));
  if (!numbers.empty()) checked(H5Aread(*attribute, H5T_NATIVE_DOUBLE, numbers.data()), name);
  return numbers;
}

/// Datasets, and links to other files.
std::vector<std::string> arrays_in(hid_t file, const std::string& name) {
  std::vector<std::string> keys;
  const auto take = [](hid_t, const char* key, const H5O_info2_t* facts, void* all) -> herr_t {
    if (facts->type == H5O_TYPE_DATASET)
      static_cast<std::vector<std::string>*>(all)->emplace_back(key);
    return 0;
  };
  checked(H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, take, &keys, H5O_INFO_BASIC), name);
  const auto take_link = [](hid_t, const char* key, const H5L_info2_t* facts, void* all) -> herr_t {
    if (facts->type == H5L_TYPE_EXTERNAL)
      static_cast<std::vector<std::string>*>(all)->emplace_back(key);
    return 0;
  };
  // External links are listed only if there are no datasets, since some point to groups.
  if (keys.empty()) checked(H5Lvisit2(file, H5_INDEX_NAME, H5_ITER_INC, take_link, &keys), name);
  return keys;
}

/// NetCDF keeps each dimension and its coordinates in such a dataset.
bool is_dimension_scale(hid_t file, const std::string& key, const std::string& name) {
  const hid_t found = H5Dopen2(file, key.c_str(), H5P_DEFAULT);
  return found >= 0 && text_attribute(*Handle(found, name), "CLASS", name) == "DIMENSION_SCALE";
}

/// Throws if `key` passes through a broken external link.
void require_linked_files(hid_t file, const std::string& key, const std::string& name) {
  fs::path link;
  for (const fs::path& part : fs::path(key)) {
    link /= part;
    H5L_info2_t facts = {};
    if (H5Lget_info2(file, link.c_str(), &facts, H5P_DEFAULT) < 0 ||
        facts.type != H5L_TYPE_EXTERNAL)
      continue;
    if (const hid_t found = H5Oopen(file, link.c_str(), H5P_DEFAULT); found >= 0) {
      H5Oclose(found);
      continue;
    }
    std::string value(facts.u.val_size, '\0');
    const char* other = nullptr;
    const char* object = nullptr;
    checked(H5Lget_val(file, link.c_str(), value.data(), value.size(), H5P_DEFAULT), name);
    checked(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &other, &object), name);
    reject("'{}' in {} is a link to '{}' in '{}', which is missing. Copy that file too.",
           link.string(), name, object, other);
  }
}

std::shared_ptr<const Handle> open_dataset(const std::string& path, std::string key,
                                           std::string_view remedy, Access access) {
  const std::string name = name_in_file("", path);
  const Handle file(access.open(path), name);
  const auto reject_key = [&](const std::string& fault) {
    const std::vector<std::string> keys = arrays_in(*file, name);
    reject("{} has {}; it holds [{}]. {}", name, fault,
           fmt::join(keys | std::views::take(20), ", "), remedy);
  };
  if (key.empty()) {
    std::vector<std::string> keys = arrays_in(*file, name);
    if (keys.size() > 1)
      std::erase_if(keys,
                    [&](const std::string& one) { return is_dimension_scale(*file, one, name); });
    if (keys.size() != 1) reject_key("not just one array");
    key = keys[0];
  }
  if (const hid_t found = H5Dopen2(*file, key.c_str(), H5P_DEFAULT); found >= 0)
    return std::make_shared<const Handle>(found, name);
  const std::string cause = last_failure(name);
  require_linked_files(*file, key, name);
  if (std::ranges::count(arrays_in(*file, name), key) == 0)
    reject_key(fmt::format("no array '{}'", key));
  reject("HDF5 cannot use {}: {}. Copy or write it again.", name_in_file(key, path), cause);
}

/// Decompresses with a filter of h5py or PyTables, whose parameter `size_index` is a chunk's size.
template <const char* codec, std::size_t size_index>
std::size_t decompress(unsigned flags, std::size_t count, const unsigned* parameters,
                       std::size_t bytes, std::size_t* room, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0 || count <= size_index) return 0;
  try {
    // A checksum that was added first makes a chunk 4 bytes longer.
    const std::string plain = unpack_bytes(codec, {static_cast<const char*>(*buffer), bytes},
                                           Index{parameters[size_index]} + 4, "");
    void* grown = plain.empty() ? nullptr : H5resize_memory(*buffer, plain.size());
    if (grown == nullptr) return 0;
    *buffer = std::memcpy(grown, plain.data(), plain.size());
    return *room = plain.size();
  } catch (const std::exception&) {
    return 0;
  }
}

/// False if neither HDF5, its plugins nor Tilewise have the filter.
bool provide_filter(H5Z_filter_t filter) {
  static constexpr char lzf[] = "lzf";
  static constexpr char blosc[] = "blosc";
  static const std::array<H5Z_class2_t, 2> own = {
      {{H5Z_CLASS_T_VERS, 32000, 0, 1, lzf, nullptr, nullptr, decompress<lzf, 2>},
       {H5Z_CLASS_T_VERS, 32001, 0, 1, blosc, nullptr, nullptr, decompress<blosc, 3>}}};
  if (H5Zfilter_avail(filter) > 0) return true;
  const auto* found = std::ranges::find(own, filter, &H5Z_class2_t::id);
  return found != own.end() && H5Zregister(found) >= 0;
}

void require_filters(hid_t settings, const std::string& name) {
  for (int i = 0; i < H5Pget_nfilters(settings); ++i) {
    std::array<char, 40> label{};
    const H5Z_filter_t filter = H5Pget_filter2(settings, i, nullptr, nullptr, nullptr,
                                               label.size() - 1, label.data(), nullptr);
    if (!provide_filter(filter)) {
      reject(
          "{} is compressed with the filter '{}' (number {}), which HDF5 lacks. Name its plugin's "
          "folder in HDF5_PLUGIN_PATH, or compress with gzip.",
          name, label.data(), filter);
    }
  }
}

/// Throws if an external raw file is missing or short, since HDF5 would read zeros past its end.
void require_raw_files(hid_t dataset, hid_t settings, const std::string& name) {
  const int count = H5Pget_external_count(settings);
  if (count <= 0) return;
  const Handle access(H5Dget_access_plist(dataset), name);
  const fs::path folder = text_from(std::bind_front(H5Pget_efile_prefix, *access));
  hsize_t rest = H5Sget_simple_extent_npoints(*Handle(H5Dget_space(dataset), name)) *
                 H5Tget_size(*Handle(H5Dget_type(dataset), name));
  for (int i = 0; i < count && rest > 0; ++i) {
    std::array<char, 4096> file{};
    hsize_t size = 0;
    // The offset's type differs between HDF5 versions.
    const auto get =
        [&]<class Offset>(herr_t (*)(hid_t, unsigned, std::size_t, char*, Offset*, hsize_t*)) {
          Offset offset = 0;
          checked(H5Pget_external(settings, i, file.size() - 1, file.data(), &offset, &size), name);
          return static_cast<hsize_t>(offset);
        };
    const hsize_t offset = get(H5Pget_external);
    size = std::min(size, rest);
    rest -= size;
    const fs::path path = folder / file.data();
    if (!fs::exists(path) || fs::file_size(path) < offset + size)
      reject("{} has its entries in '{}', which is missing or truncated. Copy that file too.", name,
             path.string());
  }
}

/// Resolves a source file of a virtual dataset in `parent` as HDF5 does. Empty if not found.
std::string find_source(fs::path source, const fs::path& parent) {
  if (source == ".") return parent;
  if (source.is_absolute() && fs::exists(source)) return source;
  if (source.is_absolute()) source = source.filename();
  std::vector<fs::path> folders;
  const char* setting = std::getenv("HDF5_VDS_PREFIX");
  const std::string prefixes = setting == nullptr ? "" : setting;
  for (const auto part : std::views::split(prefixes, ':')) {
    std::string prefix(part.begin(), part.end());
    if (prefix.starts_with("${ORIGIN}")) prefix.replace(0, 9, fs::absolute(parent).parent_path());
    folders.emplace_back(prefix);
  }
  for (const fs::path& folder :
       joined(folders, {parent.parent_path(), {}, fs::weakly_canonical(parent).parent_path()})) {
    if (fs::exists(folder / source)) return folder / source;
  }
  return "";
}

void require_readable(hid_t dataset, const std::string& name, Access access, int depth);

/// Throws if a source is missing, since HDF5 would read the fill value in its place.
void require_sources(hid_t dataset, hid_t settings, const std::string& name, Access access,
                     int depth) {
  if (depth > max_virtual_depth)
    reject("{} lies more than {} virtual datasets deep. Copy its entries into one file.", name,
           max_virtual_depth);
  const std::string parent = text_from(std::bind_front(H5Fget_name, dataset));
  std::size_t count = 0;
  checked(H5Pget_virtual_count(settings, &count), name);
  Index unmapped = H5Sget_simple_extent_npoints(*Handle(H5Dget_space(dataset), name));
  for (std::size_t i = 0; i < count; ++i) {
    // An unlimited mapping substitutes source numbers for %b. The first source must exist.
    const auto get = [&](auto getter) {
      static const std::regex block("%b");
      static const std::regex percent("%%");
      return std::regex_replace(
          std::regex_replace(text_from(std::bind_front(getter, settings, i)), block, "0"), percent,
          "%");
    };
    const std::string file = get(H5Pget_virtual_filename);
    const std::string key = get(H5Pget_virtual_dsetname);
    const std::string path = find_source(file, parent);
    if (path.empty())
      reject("{} is virtual, and its source '{}' is missing. Copy that file too.", name, file);
    const auto source =
        open_dataset(path, key, fmt::format("The virtual dataset {} needs it.", name), access);
    require_readable(**source, name_in_file(key, path), access, depth + 1);
    const Index mapped = H5Sget_select_npoints(*Handle(H5Pget_virtual_vspace(settings, i), name));
    unmapped = mapped < 0 ? 0 : unmapped - mapped;
  }
  H5D_fill_value_t fill = H5D_FILL_VALUE_UNDEFINED;
  H5Pfill_value_defined(settings, &fill);
  if (unmapped > 0 && fill != H5D_FILL_VALUE_USER_DEFINED)
    reject(
        "{} is virtual, and no source covers {} of its entries. Map them, or give it a fill value.",
        name, unmapped);
}

void require_readable(hid_t dataset, const std::string& name, Access access, int depth) {
  const Handle settings(H5Dget_create_plist(dataset), name);
  require_filters(*settings, name);
  require_raw_files(dataset, *settings, name);
  if (H5Pget_layout(*settings) == H5D_VIRTUAL)
    require_sources(dataset, *settings, name, access, depth);
}

/// Tries first without file locking, which many cluster file systems lack. If this process already
/// has the file open, HDF5 accepts only the same settings, so each combination is tried.
std::shared_ptr<const Handle> open_readable(const std::string& path, const std::string& key,
                                            std::string_view remedy) {
  for (int way = 0;; ++way) {
    const Access access{way % 2 == 1, way / 2 % 2 == 0,
                        way < 4 ? H5F_ACC_RDONLY : H5F_ACC_SWMR_READ};
    try {
      std::shared_ptr<const Handle> dataset = open_dataset(path, key, remedy, access);
      require_readable(**dataset, name_in_file(key, path), access, 0);
      return dataset;
    } catch (const AccessMismatch&) {
      if (way == 7) throw;
    }
  }
}

/// Omits the byte order, since HDF5 converts it. A bit field has the kind 'b'.
Encoding encoding_in(hid_t dataset, const std::string& name) {
  const Handle type(H5Dget_type(dataset), name);
  const auto size = static_cast<int>(H5Tget_size(*type));
  switch (H5Tget_class(*type)) {
    case H5T_FLOAT: return {'f', size};
    case H5T_BITFIELD: return {'b', size};
    case H5T_ENUM:
    case H5T_INTEGER: return {H5Tget_sign(*type) == H5T_SGN_NONE ? 'u' : 'i', size};
    default:
      reject("{} does not hold real numbers. Save it as floats, integers or booleans.", name);
  }
}

Packing packing_of(hid_t dataset, Encoding encoding, const std::string& name) {
  Packing packing = cf_packing(
      [&](const std::string& key) { return number_attribute(dataset, key, name); }, name);
  const std::optional<double> netcdf_fill = netcdf_default_fill(encoding, packing);
  if (!netcdf_fill) return packing;
  double fill = 0;
  H5Pget_fill_value(*Handle(H5Dget_create_plist(dataset), name), H5T_NATIVE_DOUBLE, &fill);
  if (fill == netcdf_fill) packing.missing.push_back(fill);
  return packing;
}

template <class T>
void read_box(hid_t dataset, const std::string& name, const Box& box, T* target) {
  const auto lock = enter_hdf5();
  const Position corner = corner_of(box);
  const Shape shape = shape_of(box);
  const std::vector<hsize_t> start(corner.begin(), corner.end());
  const std::vector<hsize_t> count(shape.begin(), shape.end());
  const Handle in_file(H5Dget_space(dataset), name);
  if (H5Sget_simple_extent_ndims(*in_file) > 0)
    checked(
        H5Sselect_hyperslab(*in_file, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
        name);
  const Handle in_memory(H5Screate_simple(count_of(count), count.data(), nullptr), name);
  const hid_t float_type = std::is_same_v<T, float> ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE;
  checked(H5Dread(dataset, std::is_integral_v<T> ? H5T_NATIVE_B64 : float_type, *in_memory,
                  *in_file, H5P_DEFAULT, target),
          name);
}

/// Reads entries as `T` into a temporary buffer, then converts them into `landing`.
template <class T>
void read_and_convert(hid_t dataset, const std::string& name, const Box& box,
                      const Landing& landing) {
  std::vector<T> copy(volume(box));
  read_box(dataset, name, box, copy.data());
  decode({std::is_integral_v<T> ? 'u' : 'f', sizeof(T)},
         reinterpret_cast<const std::byte*>(copy.data()), row_major_strides(shape_of(box)),
         shape_of(box), landing);
}

}  // namespace

bool is_hdf5(const std::string& path) {
  constexpr std::string_view signature = "\x89HDF\r\n\x1A\n";
  const OpenFile file(path);
  for (Index at = 0; at + std::ssize(signature) <= file.size(); at = std::max<Index>(2 * at, 512)) {
    if (file.read(at, std::ssize(signature)) == signature) return true;
  }
  return false;
}

Volume open_hdf5(const std::string& path, const std::string& key, std::string_view remedy,
                 Content content) {
  const std::string name = name_in_file(key, path);
  if (!is_hdf5(path))
    reject("'{}' is not an HDF5 file. Convert it to HDF5 or NetCDF-4, or copy it again.", path);
  const auto lock = enter_hdf5();
  const std::shared_ptr<const Handle> dataset = open_readable(path, key, remedy);
  const Encoding encoding = encoding_in(**dataset, name);
  const Handle space(H5Dget_space(**dataset), name);
  std::array<hsize_t, H5S_MAX_RANK> extents = {H5Sget_simple_extent_type(*space) == H5S_NULL ? 0U
                                                                                             : 1U};
  const int rank = checked(H5Sget_simple_extent_dims(*space, extents.data(), nullptr), name);
  const Shape shape(extents.begin(), extents.begin() + std::max(rank, 1));
  require_sane_shape(shape, name);
  const auto read = [=](const Box& box, const Landing& landing) {
    // HDF5 does not convert bit fields to numbers.
    if (encoding.kind == 'b') return read_and_convert<std::uint64_t>(**dataset, name, box, landing);
    const Shape own = shape_of(box);
    const Strides dense = row_major_strides(own);
    const bool is_dense = std::ranges::all_of(axis_range(0, count_of(own)), [&](int axis) {
      return own[axis] == 1 || landing.strides[axis] == dense[axis];
    });
    std::visit(
        [&]<class T>(T* corner) {
          if (is_dense) return read_box(**dataset, name, box, corner);
          read_and_convert<T>(**dataset, name, box, landing);
        },
        landing.corner);
  };
  return unpacked({name, shape, read}, encoding, packing_of(**dataset, encoding, name), content);
}

Index create_hdf5(const std::string& path, const std::string& key, const Shape& shape,
                  Encoding encoding) {
  const auto lock = enter_hdf5();
  const std::string name = name_in_file("", path);
  const Handle access(unlocked_access(), name);
  const Handle file(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, *access), name);
  const Handle settings(H5Pcreate(H5P_DATASET_CREATE), name);
  H5Pset_alloc_time(*settings, H5D_ALLOC_TIME_EARLY);
  H5Pset_fill_time(*settings, H5D_FILL_TIME_NEVER);
  const std::vector<hsize_t> extents(shape.begin(), shape.end());
  const Handle space(H5Screate_simple(count_of(extents), extents.data(), nullptr), name);
  const std::map<std::pair<char, int>, hid_t> types = {{{'f', 4}, H5T_NATIVE_FLOAT},
                                                       {{'f', 8}, H5T_NATIVE_DOUBLE},
                                                       {{'u', 1}, H5T_NATIVE_UINT8},
                                                       {{'i', 4}, H5T_NATIVE_INT32}};
  const Handle dataset(H5Dcreate2(*file, key.c_str(), types.at({encoding.kind, encoding.size}),
                                  *space, H5P_DEFAULT, *settings, H5P_DEFAULT),
                       name);
  checked(H5Fflush(*file, H5F_SCOPE_LOCAL), name);
  return static_cast<Index>(H5Dget_offset(*dataset));
}

}  // namespace tilewise
