#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/file.h"

namespace opdiff {

// A child process, started without a shell. It and its own children end with this object at the latest. Not
// thread-safe. Start it on a thread that outlives it: should we be killed, the system ends it with that thread.
class Process {
 public:
  // The child has its end of the channel as this descriptor, so that what it prints cannot garble a message.
  static constexpr int kChannel = 3;

  // `command[0]` is the program's path. An empty `folder` keeps our working folder. Throws Error.
  explicit Process(const std::vector<std::string>& command, const Path& folder = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // These two are false once the child has closed its channel.
  bool Send(std::string_view bytes);
  bool Receive(size_t count, void* out);

  // Closes the channel and waits. Empty for status 0; otherwise "exited with status 1" or "was killed by signal 9".
  std::string Wait();
  // The last lines that it printed. Ask after Wait.
  std::string LastWords(size_t lines = 3) const;

  // For a program that is about to end without unwinding.
  static void KillAll();
  // Ends the waits of one thread, which then finds its children dead. Any thread may call it.
  static void KillStartedBy(std::thread::id thread);

 private:
  bool HasEnded() const;
  bool AwaitChannel(int16_t events);
  bool TakePrinted();

  pid_t id_ = -1;
  int channel_ = -1;
  int printed_ = -1;  // A pipe, which is emptied whenever we wait for the child.
  std::string tail_;  // Of what came through it.
  std::string ending_;
  // Without a buffer, a message of many short texts would take a system call for each.
  std::array<char, 32 << 10> received_ = {};
  std::string_view unread_;
};

// The program of that name on PATH, or the path itself if it has a slash. Empty if it cannot be executed.
Path FindProgram(const std::string& name);

}  // namespace opdiff
