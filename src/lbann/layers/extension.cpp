#include "lbann/layers/extension.hpp"

#include <dlfcn.h>
#include <filesystem>
#include <mutex>
#include "base/text.hpp"
#include "lbann/layers/registry.hpp"
#include "ops/composite.hpp"

namespace tilewise {
namespace {

Extension open_library(const std::string& path) {
  void* library = dlopen(std::filesystem::absolute(path).c_str(), RTLD_NOW);
  if (library == nullptr)
    reject(
        "cannot load the extension '{}': {}. Check the path, or build it again. It needs the "
        "source build of Tilewise that it was built against, and not the wheel.",
        path, dlerror());
  void* version = dlsym(library, "tilewise_version");
  void* extend = dlsym(library, "tilewise_extend");
  if (version == nullptr || extend == nullptr) {
    reject(
        "'{}' has no TILEWISE_EXTENSION. A library that was written for LBANN's classes must be "
        "written again; see docs/guides/extending.md.",
        path);
  }
  if (const std::string_view own = reinterpret_cast<const char* (*)()>(version)();
      own != TILEWISE_VERSION) {
    reject("'{}' was built for Tilewise {}, but this is {}. Build it again.", path, own,
           TILEWISE_VERSION);
  }
  Extension extension;
  reinterpret_cast<void (*)(Extension&)>(extend)(extension);
  return extension;
}

template <class Entry>
const Entry& find_in(const std::vector<Entry>& entries, const std::string& name,
                     std::string_view kind, const std::string& path) {
  Names names;
  for (const Entry& entry : entries) names.push_back(entry.name);
  const auto count = std::ranges::count(names, name);
  if (count > 1) reject("'{}' has {} of the {} '{}'. Rename all but one.", path, count, kind, name);
  if (count == 0)
    reject("'{}' has no {} '{}'. It has [{}].", path, kind, name, fmt::join(names, ", "));
  return *std::ranges::find(entries, name, &Entry::name);
}

template <class Config> UserSettings settings_of(const Config& config, UserSettings settings) {
  for (const auto& [key, value] :
       UserSettings(config.settings().begin(), config.settings().end())) {
    if (!settings.contains(key))
      reject("there is no setting '{}'. It has [{}].", key,
             fmt::join(std::views::keys(settings), ", "));
    settings[key] = value;
  }
  return settings;
}

template <class Entry>
std::string describe(const Entry& entry, const UserSettings& settings, const std::string& path) {
  Names pairs;
  for (const auto& [key, value] : settings) pairs.push_back(fmt::format("{}: {}", key, value));
  return fmt::format("{}({}) of '{}': {}", entry.name, fmt::join(pairs, " "), path, entry.summary);
}

Value external(LayerScope& layer, const proto::Layer::External& config) {
  const UserLayer& own = find_in(load_extension(config.filename()).layers, config.layer_name(),
                                 "layer", config.filename());
  const UserSettings settings = settings_of(config, own.defaults);
  layer.describe(describe(own, settings, config.filename()));
  const Value y = own.define ? own.define(layer, settings) : Value();
  if (!y || y.rank() < 2 || y.extent(0) != layer.batch)
    reject("'{}' must return a batch, with the samples along axis 0 and at least one more axis.",
           own.name);
  return y;
}

}  // namespace

const Extension& load_extension(const std::string& path) {
  static std::mutex guard;
  static std::map<std::string, Extension> loaded;
  if (path.empty()) reject("it has no filename. Name the extension's library.");
  const std::scoped_lock lock(guard);
  if (!loaded.contains(path)) loaded.emplace(path, open_library(path));
  return loaded.at(path);
}

BoundOperator bind_operator(const proto::ExternalOperator& config) {
  const UserOperator& own = find_in(load_extension(config.filename()).operators, config.name(),
                                    "operator", config.filename());
  if (own.inputs < 1 || !own.value)
    reject("the operator '{}' needs a value and 1 or more inputs.", own.name);
  const UserSettings settings = settings_of(config, own.defaults);
  const auto apply = [&own, settings](const Values& x) {
    const Value y = own.value(x, settings);
    if (!y || y.type() != x[0].type())
      reject("the operator '{}' must keep the shape and type of its inputs.", own.name);
    if (!own.gradient) return y;
    return with_gradient(y, x, [&own, settings, x, y](Value dy) {
      Values gradients = own.gradient({x, y, dy}, settings);
      const auto fits = [&](Value gradient) { return !gradient || gradient.type() == y.type(); };
      if (gradients.size() != x.size() || !std::ranges::all_of(gradients, fits))
        reject("the operator '{}' must give a gradient of each input's shape and type, or none.",
               own.name);
      return gradients;
    });
  };
  return {own.inputs, describe(own, settings, config.filename()), apply};
}

LayerKinds extension_layers() { return {{external, "a layer of an extension library"}}; }

}  // namespace tilewise
