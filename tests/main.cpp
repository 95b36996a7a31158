#include <gtest/gtest.h>

#include <cstdlib>

int main(int argc, char** argv) {
  // Every program that a test compiles, here or in a plugin, is verified after each pass.
  setenv("FERRULE_VERIFY", "1", 1);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
