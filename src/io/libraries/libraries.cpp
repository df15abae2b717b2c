#include "io/libraries/libraries.hpp"

#include <mutex>

namespace tilewise::libraries {

Volume loaded_on_demand(std::string name, Shape shape, std::function<Volume()> load) {
  require_sane_shape(shape, name);
  const auto state = std::make_shared<std::pair<std::mutex, Volume>>();
  return {std::move(name), std::move(shape),
          [state, load = std::move(load)](const Box& box, const Landing& landing) {
            if (const std::scoped_lock lock(state->first); !state->second.read)
              state->second = load();
            state->second.read(box, landing);
          }};
}

extern "C" const FormatLibraries tilewise_format_libraries = {
    open_tiff, open_dicom, open_nrrd, open_metaimage, open_netcdf, complete_netcdf4, write_tiff};

}  // namespace tilewise::libraries
