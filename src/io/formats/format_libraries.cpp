#include "io/formats/format_libraries.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "base/installation.hpp"
#include "base/open_file.hpp"

namespace tilewise {

const FormatLibraries& format_libraries() {
  static const FormatLibraries& loaded = []() -> const FormatLibraries& {
    const auto path = own_library().replace_filename("libtilewise_formats.so");
    void* plugin = dlopen(path.c_str(), RTLD_NOW);
    void* entry = plugin == nullptr ? nullptr : dlsym(plugin, "tilewise_format_libraries");
    if (entry == nullptr)
      give_up("cannot load the readers of TIFF, DICOM, NRRD, MHA and NetCDF: {}.", dlerror());
    return *static_cast<const FormatLibraries*>(entry);
  }();
  return loaded;
}

bool is_dicom_file(const std::string& path) {
  const std::filesystem::path name = std::filesystem::path(path).filename();
  if (!std::filesystem::is_regular_file(path) || name.string().starts_with('.')) return false;
  if (name.extension() == ".dcm" || name.extension() == ".DCM") return true;
  const OpenFile file(path);
  return name != "DICOMDIR" && file.size() >= 132 && file.read(128, 4) == "DICM";
}

}  // namespace tilewise
