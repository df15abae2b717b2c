#include "engine/engine.hpp"

#include "engine/devices.hpp"

namespace tilewise {
namespace {

std::unique_ptr<Devices> open_devices(Communicator& ranks, const DeviceOptions& options, int place,
                                      Notices& notices, const gpu::Allocator& allocator) {
  if (options.threads < 1) reject("threads is {}. Use 1 or more.", options.threads);
  auto devices = std::make_unique<Devices>(options);
  devices->open(ranks, place, notices, allocator);
  return devices;
}

}  // namespace

Engine::Engine(Communicator& ranks, const DeviceOptions& options, int place_on_host,
               const gpu::Allocator& allocator)
    : options_(options),
      devices_(open_devices(ranks, options, place_on_host, notices_, allocator)),
      runtime_(devices_->backends(), ranks, devices_->gpu()) {}

Engine::~Engine() = default;

std::string Engine::gpu_description() const { return devices_->gpu_description(); }

std::shared_ptr<Function> Engine::function(const std::string& key,
                                           const std::function<Graph()>& build,
                                           const FunctionOptions& options) {
  if (const auto* known = functions_.find(key)) return *known;
  ++compilations_;
  return functions_.insert(key, std::make_shared<Function>(runtime_, build(), options));
}

ExecutionStrategy Engine::strategy(const std::string& key,
                                   const std::function<ExecutionStrategy()>& choose) {
  const ExecutionStrategy* known = strategies_.find(key);
  const bool some_rank_lacks_it =
      runtime_.communicator.combine_all(known == nullptr ? 1 : 0, Reduction::max) > 0;
  return known == nullptr || some_rank_lacks_it ? strategies_.insert(key, choose()) : *known;
}

void Engine::clear_cache() {
  functions_.clear();
  strategies_.clear();
}

}  // namespace tilewise
