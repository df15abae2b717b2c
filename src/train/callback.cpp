#include "train/callback.hpp"

namespace tilewise {

EventLog& Run::board(const std::string& folder) {
  const std::string own =
      population.size() > 1 ? fmt::format("{}/trainer{}", folder, population.index()) : folder;
  return boards.try_emplace(folder, own, runner.state.step + 1).first->second;
}

void prepare_path(const Run& run, const std::filesystem::path& path) {
  run.population.own().on_first_rank([&] {
    make_folder(path.parent_path());
    require_writable(path);
  });
}

void reserve_path(const Run& run, const std::filesystem::path& path, const std::string& use,
                  std::string_view signature) {
  run.population.own().on_first_rank([&] {
    make_folder(path.parent_path());
    run.outputs.reserve(path, use, signature);
  });
}

}  // namespace tilewise
