#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <csignal>
#include <cstdlib>
#include <mutex>
#include <nlohmann/json.hpp>
#include "data/readers/reader.hpp"

namespace tilewise {

/// The text of python_worker.py, which describes the protocol.
extern const std::string_view python_worker;

namespace {

using Json = nlohmann::json;

/// The list ends with a null pointer.
std::vector<char*> as_c_strings(Names& texts) {
  std::vector<char*> list(texts.size() + 1);
  std::ranges::transform(texts, list.begin(), [](std::string& text) { return text.data(); });
  return list;
}

/// A Python process that serves one sample at a time.
class Worker {
 public:
  Worker(const Names& settings, std::string name) : name_(std::move(name)) {
    const char* chosen = std::getenv("TILEWISE_PYTHON");
    Names words = joined(
        {chosen == nullptr ? "python3" : chosen, "-u", "-c", std::string(python_worker)}, settings);
    // A fixed hash seed makes every worker iterate over a set of strings in the same order.
    Names variables;
    for (char** variable = environ; *variable != nullptr; ++variable)
      variables.emplace_back(*variable);
    if (std::getenv("PYTHONHASHSEED") == nullptr) variables.emplace_back("PYTHONHASHSEED=0");
    const std::vector<char*> arguments = as_c_strings(words);
    std::array<int, 2> ends = {};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      give_up("cannot start Python: {}.", std::strerror(errno));
    channel_ = ends[0];
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 3);
    const int problem = posix_spawnp(&process_, arguments[0], &actions, nullptr, arguments.data(),
                                     as_c_strings(variables).data());
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (problem == 0) return;
    close(channel_);
    reject("cannot start '{}': {}. Name a Python 3.10 or later in TILEWISE_PYTHON.", words[0],
           std::strerror(problem));
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    close(channel_);
    if (process_ != 0) end();
  }

  /// `task` describes the request, for error messages.
  Json take_header(const std::string& task) {
    Index length = 0;
    receive(std::as_writable_bytes(std::span(&length, 1)), task);
    std::string text(length, '\0');
    receive(std::as_writable_bytes(std::span(text)), task);
    Json header = Json::parse(text);
    if (header.contains("error"))
      reject("Python failed on {} of {}: {}", task, name_, header["error"].get<std::string>());
    return header;
  }

  Sample fetch(Index sample, Index seed, const std::map<std::string, Shape>& shapes) {
    const std::array<Index, 2> request = {sample, seed};
    send(channel_, request.data(), sizeof request, MSG_NOSIGNAL);
    const std::string task = fmt::format("sample {}", sample);
    Sample parts;
    const auto sizes = take_header(task).at("entries").get<std::map<std::string, Index>>();
    for (const auto& [field, shape] : shapes) {
      if (const Index size = sizes.contains(field) ? sizes.at(field) : 0; size != entries(shape))
        reject("{} of {} has {} entries in its {}, but their stated shape is {}. Make them agree.",
               task, name_, size, field, format_shape(shape));
    }
    for (const auto& [field, size] : sizes) {
      std::vector<double> values(size);
      receive(std::as_writable_bytes(std::span(values)), task);
      if (shapes.contains(field))
        parts[field] = volume_of(name_, shapes.at(field), std::move(values));
    }
    return parts;
  }

 private:
  void receive(std::span<std::byte> target, const std::string& task) {
    while (!target.empty()) {
      const Index got = recv(channel_, target.data(), target.size(), 0);
      if (got > 0) {
        target = target.subspan(got);
      } else if (got == 0 || errno != EINTR) {
        const int status = end();
        give_up("Python ended on {} of {}, {}.", task, name_,
                WIFSIGNALED(status) ? fmt::format("by signal {}", WTERMSIG(status))
                                    : fmt::format("with status {}", WEXITSTATUS(status)));
      }
    }
  }

  /// Waits a second for the process to exit, then kills it. Returns its wait status.
  int end() {
    int status = 0;
    for (int tries = 0; waitpid(process_, &status, WNOHANG) == 0; ++tries) {
      if (tries == 200) kill(process_, SIGKILL);
      usleep(5000);
    }
    process_ = 0;
    return status;
  }

  std::string name_;
  int channel_ = -1;
  pid_t process_ = 0;
};

/// Starts one worker per concurrently reading thread.
Dataset serve_from_python(Names settings, const std::string& name, RandomStream stream) {
  struct Pool {
    std::mutex guard;
    std::vector<std::unique_ptr<Worker>> idle;
  };
  const auto seed_of = [stream](Index pass, Index sample) {
    return static_cast<Index>(stream.bits(pass, sample) >> 1);
  };
  settings = joined(std::move(settings), {"seed", std::to_string(seed_of(-1, 0))});
  const auto pool = std::make_shared<Pool>();
  const Json outline =
      pool->idle.emplace_back(std::make_unique<Worker>(settings, name))->take_header("the start");
  const auto size = outline.at("size").get<Index>();
  const auto shapes = outline.at("shapes").get<std::map<std::string, Shape>>();
  if (size < 1 || !shapes.contains("samples"))
    reject("{} has no samples, or gives no shape for them.", name);
  for (const auto& [field, shape] : shapes)
    require_sane_shape(shape.empty() ? Shape{0} : shape, name);
  const auto open = [=](Draw draw) {
    std::unique_ptr<Worker> worker;
    if (const std::scoped_lock lock(pool->guard); !pool->idle.empty()) {
      worker = std::move(pool->idle.back());
      pool->idle.pop_back();
    }
    if (!worker) (worker = std::make_unique<Worker>(settings, name))->take_header("the start");
    Sample sample = worker->fetch(draw.sample, seed_of(draw.pass, draw.sample), shapes);
    const std::scoped_lock lock(pool->guard);
    pool->idle.push_back(std::move(worker));
    return sample;
  };
  return {.size = size, .open = open, .is_stable = false};
}

}  // namespace

Dataset readers::python(const proto::Reader& reader, const ReaderContext& context) {
  const proto::PythonDataReader& config = reader.python();
  Names settings = {"module_dir", config.module_dir()};
  for (const auto& [field, value] : {std::pair("module", config.module()),
                                     {"sample_function", config.sample_function()},
                                     {"num_samples_function", config.num_samples_function()},
                                     {"sample_dims_function", config.sample_dims_function()}})
    settings = joined(std::move(settings),
                      {field, required(value, fmt::format("python {{ {} }}", field))});
  return serve_from_python(settings, fmt::format("the module '{}'", config.module()),
                           context.stream);
}

Dataset readers::python_dataset(const proto::Reader& reader, const ReaderContext& context) {
  const proto::PythonDatasetReader& config = reader.python_dataset();
  note_idle_fields(config, {"prefetch_factor"}, context.notices);
  const std::string path = required(config.dataset_path(), "python_dataset { dataset_path }");
  return serve_from_python({"module_dir", config.module_dir(), "dataset_path", path},
                           name_in_file("", path), context.stream);
}

}  // namespace tilewise
