// The files that tests of StableHLO read.
#pragma once

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <string>

namespace ferrule::stablehlo {

inline std::string read_file(const std::filesystem::path& path) {
  std::string bytes(std::filesystem::file_size(path), '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

/// Tests run at the root of the checkout.
inline std::string fixture(const std::string& name) { return read_file("tests/stablehlo/fixtures/" + name); }

inline constexpr char kNoArchive[] =
    "set FERRULE_STABLEHLO_DATA to the folder with StableHLO's test archives";

/// The files under one folder of an archive of the StableHLO project's tests, by their paths within that
/// folder. Empty where the archive is absent.
inline std::optional<std::map<std::string, std::string>> read_archive(const std::string& name,
                                                                      const std::string& folder) {
  namespace fs = std::filesystem;
  const char* data = std::getenv("FERRULE_STABLEHLO_DATA");
  const fs::path archive = fs::absolute(fs::path(data ? data : "../shared/stablehlo") / name);
  if (!fs::exists(archive)) return std::nullopt;

  std::string scratch = fs::temp_directory_path() / "ferrule-archive-XXXXXX";
  if (!mkdtemp(scratch.data())) throw std::runtime_error("cannot create " + scratch);
  const char* command[] = {"cmake", "-E",  "chdir", scratch.c_str(), "cmake",
                           "-E",    "tar", "xf",    archive.c_str(), nullptr};
  pid_t child = 0;
  int status = posix_spawnp(&child, command[0], nullptr, nullptr, const_cast<char**>(command), environ);
  if (status == 0) waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "cannot unpack " << archive;

  std::map<std::string, std::string> files;
  const fs::path root = fs::path(scratch) / folder;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
    if (entry.is_regular_file()) files[fs::relative(entry.path(), root)] = read_file(entry.path());
  }
  fs::remove_all(scratch);
  return files;
}

}  // namespace ferrule::stablehlo
