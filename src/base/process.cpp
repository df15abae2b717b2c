#include "base/process.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "base/text.hpp"

namespace tilewise {

std::string process_file(pid_t process, const std::string& name) {
  std::ostringstream text;
  text << std::ifstream(fmt::format("/proc/{}/{}", process, name)).rdbuf();
  return text.str();
}

std::optional<ProcessFacts> facts_of_process(pid_t process) {
  const std::string text = process_file(process, "stat");
  const std::size_t begin = text.find('(');
  const std::size_t end = text.rfind(')');
  if (end == std::string::npos) return std::nullopt;
  ProcessFacts facts{text.substr(begin + 1, end - begin - 1)};
  char state = 0;
  std::istringstream(text.substr(end + 1)) >> state >> facts.parent >> facts.group;
  facts.has_exited = state == 'Z' || state == 'X';
  return facts;
}

std::vector<pid_t> children_of(pid_t parent) {
  std::vector<pid_t> children;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", unreadable)) {
    const auto process =
        static_cast<pid_t>(parse_integer(entry.path().filename().string()).value_or(0));
    const std::optional<ProcessFacts> facts = facts_of_process(process);
    if (facts && facts->parent == parent) children.push_back(process);
  }
  return children;
}

Suspension::Suspension(pid_t process) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
  pipe_ = ends[1];
  std::array<std::string, 4> words = {"sh", "-c", R"(read -r line; sleep 1; kill -CONT "$0")",
                                      std::to_string(process)};
  const std::array<char*, 5> arguments = {words[0].data(), words[1].data(), words[2].data(),
                                          words[3].data()};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[0], STDIN_FILENO);
  // In its own session, the shell survives signals to this process's group.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  if (posix_spawn(nullptr, "/bin/sh", &actions, &attributes, arguments.data(), environ) == 0)
    kill(process, SIGSTOP);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[0]);
}

Suspension::~Suspension() {
  if (pipe_ >= 0) close(pipe_);
}

}  // namespace tilewise
