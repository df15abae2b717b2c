#include "io/shared_file.hpp"

#include <doctest/doctest.h>
#include <filesystem>
#include <map>
#include <mutex>
#include <numeric>
#include <set>

#include "base/draft.hpp"
#include "comm/in_process.hpp"

namespace tilewise {
namespace {

/// Each entry holds its own row-major index.
std::string numbers_in(const Shape& shape, const Box& box) {
  std::vector<std::int32_t> numbers;
  for_each_run(shape, box, [&](Interval run) {
    for (Index i = run.begin; i < run.end; ++i) numbers.push_back(static_cast<std::int32_t>(i));
  });
  return {reinterpret_cast<const char*>(numbers.data()), 4 * numbers.size()};
}

TEST_CASE("ranks write a file with one writer for each page") {
  const struct {
    const char* why;
    Shape shape;
    int axis;
    int ranks;
    int puts;
  } cases[] = {
      {"all in one page", {3, 5}, 1, 3, 1},
      {"short runs across stripes", {700, 31, 37}, 2, 3, 1},
      {"long runs", {3, 600, 501}, 1, 4, 1},
      {"more ranks than rows", {2, 300001}, 0, 5, 1},
      {"sample by sample", {5, 211, 307}, 1, 2, 5},
  };
  for (const auto& c : cases) {
    CAPTURE(c.why);
    const Draft draft(std::filesystem::temp_directory_path() / "tilewise-shared-file");
    const std::string header(128, 'h');
    std::mutex guard;
    std::map<Index, std::set<int>> writers;
    run_in_process(c.ranks, [&](Communicator& ranks) {
      SharedFile file(ranks, draft.path(), {c.shape, 4, std::ssize(header)}, 1);
      file.on_write = [&](Index offset, std::string_view bytes) {
        const std::scoped_lock lock(guard);
        for (Index page = offset / 4096; page * 4096 < offset + std::ssize(bytes); ++page)
          writers[page].insert(ranks.rank());
      };
      file.put_header(header);
      for (int put = 0; put < c.puts; ++put) {
        Box box = whole_box(c.shape);
        box[0] = even_piece(c.shape[0], c.puts, put);
        box[c.axis] = even_piece(c.shape[c.axis], c.ranks, ranks.rank());
        file.put(box, std::bind_front(numbers_in, c.shape));
      }
      file.finish();
    });
    const OpenFile file(draft.path());
    const bool is_right =
        file.read(0, file.size()) == header + numbers_in(c.shape, whole_box(c.shape));
    CHECK(is_right);
    CHECK(std::ranges::count_if(writers, [](const auto& page) { return page.second.size() > 1; }) ==
          0);
  }
}

}  // namespace
}  // namespace tilewise
