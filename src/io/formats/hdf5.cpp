#include "io/formats/hdf5.hpp"

#include <hdf5.h>
#include <map>
#include <mutex>
#include <ranges>
#include "base/open_file.hpp"

namespace tilewise {

namespace {

/// The library serves one thread at a time, and prints its errors unless that thread says not to.
[[nodiscard]] std::unique_lock<std::recursive_mutex> enter_library() {
  static std::recursive_mutex guard;
  std::unique_lock lock(guard);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  return lock;
}

/// Passes on what a call returned, or rejects with the innermost cause of its failure.
template <class Result> Result checked(Result result, const std::string& name) {
  if (result >= 0) return result;
  std::string cause;
  const auto take = [](unsigned depth, const H5E_error2_t* error, void* text) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(text) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take, &cause);
  reject("HDF5 cannot use {}: {}. Copy or write it again.", name,
         cause.substr(0, cause.find('\n')));
}

class Handle {
 public:
  Handle(hid_t id, const std::string& name) : id_(checked(id, name)) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    const auto lock = enter_library();
    H5Idec_ref(id_);
  }

  hid_t operator*() const { return id_; }

 private:
  hid_t id_;
};

/// Without locks, which many clusters' file systems refuse.
hid_t unlocked_access() {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_file_locking(access, false, true);
  return access;
}

std::vector<std::string> datasets_in(hid_t file, const std::string& name) {
  std::vector<std::string> keys;
  const auto take = [](hid_t, const char* key, const H5O_info2_t* facts, void* all) -> herr_t {
    if (facts->type == H5O_TYPE_DATASET)
      static_cast<std::vector<std::string>*>(all)->emplace_back(key);
    return 0;
  };
  checked(H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, take, &keys, H5O_INFO_BASIC), name);
  return keys;
}

std::shared_ptr<const Handle> open_dataset(const std::string& path, const std::string& key,
                                           std::string_view remedy) {
  const std::string name = name_in_file("", path);
  const OpenFile for_its_messages(path);
  const Handle access(unlocked_access(), name);
  const Handle file(H5Fopen(path.c_str(), H5F_ACC_RDONLY, *access), name);
  if (const hid_t found = key.empty() ? -1 : H5Dopen2(*file, key.c_str(), H5P_DEFAULT); found >= 0)
    return std::make_shared<const Handle>(found, name);
  const std::vector<std::string> keys = datasets_in(*file, name);
  if (key.empty() ? keys.size() != 1 : std::ranges::count(keys, key) == 0) {
    reject("{} has {}; it holds [{}]. {}", name,
           key.empty() ? "not just one array" : fmt::format("no array '{}'", key),
           fmt::join(keys | std::views::take(20), ", "), remedy);
  }
  return std::make_shared<const Handle>(
      H5Dopen2(*file, (key.empty() ? keys[0] : key).c_str(), H5P_DEFAULT), name);
}

void require_numbers(hid_t dataset, const std::string& name) {
  const H5T_class_t kind = H5Tget_class(*Handle(H5Dget_type(dataset), name));
  if (kind != H5T_INTEGER && kind != H5T_FLOAT && kind != H5T_ENUM)
    reject("{} does not hold real numbers. Save it as floats, integers or booleans.", name);
  const Handle settings(H5Dget_create_plist(dataset), name);
  for (int i = 0; i < H5Pget_nfilters(*settings); ++i) {
    std::array<char, 40> label{};
    const H5Z_filter_t filter = H5Pget_filter2(*settings, i, nullptr, nullptr, nullptr,
                                               label.size() - 1, label.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      reject(
          "{} is compressed with the filter '{}' (number {}), which HDF5 lacks. Name its plugin's "
          "folder in HDF5_PLUGIN_PATH, or compress with gzip.",
          name, label.data(), filter);
    }
  }
}

template <class T>
void read_box(hid_t dataset, const std::string& name, const Box& box, T* target) {
  const auto lock = enter_library();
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
  checked(H5Dread(dataset, std::is_same_v<T, float> ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE,
                  *in_memory, *in_file, H5P_DEFAULT, target),
          name);
}

}  // namespace

Volume open_hdf5(const std::string& path, const std::string& key, std::string_view remedy) {
  const auto lock = enter_library();
  const std::string name = name_in_file(key, path);
  const std::shared_ptr<const Handle> dataset = open_dataset(path, key, remedy);
  require_numbers(**dataset, name);
  const Handle space(H5Dget_space(**dataset), name);
  std::array<hsize_t, H5S_MAX_RANK> extents = {H5Sget_simple_extent_type(*space) == H5S_NULL ? 0U
                                                                                             : 1U};
  const int rank = checked(H5Sget_simple_extent_dims(*space, extents.data(), nullptr), name);
  const Shape shape(extents.begin(), extents.begin() + std::max(rank, 1));
  require_sane_shape(shape, name);
  return {name, shape, [=](const Box& box, const Landing& landing) {
            const Shape own = shape_of(box);
            const Strides dense = row_major_strides(own);
            const bool is_dense = std::ranges::all_of(axis_range(0, count_of(own)), [&](int axis) {
              return own[axis] == 1 || landing.strides[axis] == dense[axis];
            });
            std::visit(
                [&]<class T>(T* corner) {
                  std::vector<T> copy(is_dense ? 0 : volume(box));
                  read_box(**dataset, name, box, is_dense ? corner : copy.data());
                  if (!is_dense)
                    decode({'f', sizeof(T)}, reinterpret_cast<const std::byte*>(copy.data()), dense,
                           own, landing);
                },
                landing.corner);
          }};
}

Index create_hdf5(const std::string& path, const std::string& key, const Shape& shape,
                  Encoding encoding) {
  const auto lock = enter_library();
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
