// The real plugins that the client's tests run against.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>

#include "ferrule/client.h"

namespace ferrule::testing {

/// A test that runs once with Ferrule's plugin and once with Google's for the CPU, each with two devices.
class WithEachPlugin : public ::testing::TestWithParam<std::string> {
 protected:
  static bool is_ferrule() { return GetParam() == "ferrule"; }

  static ClientOptions options() {
    return {.plugin = is_ferrule() ? "" : XLA_CPU_PLUGIN,
            .options = {{is_ferrule() ? "device_count" : "cpu_device_count", int64_t{2}}}};
  }

  void SetUp() override {
    if (is_ferrule() && !std::getenv("FERRULE_PJRT_LIBRARY")) GTEST_SKIP() << "set FERRULE_PJRT_LIBRARY";
    if (!is_ferrule() && access(XLA_CPU_PLUGIN, R_OK) != 0) GTEST_SKIP() << "xla-cpu-pjrt is not installed";
  }
};

#define FERRULE_TEST_WITH_EACH_PLUGIN(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(Plugins, suite, ::testing::Values("ferrule", "xla"), \
                           [](const auto& info) { return info.param; })

}  // namespace ferrule::testing
