// Runs the ranks of a program on threads of their own.
#pragma once

#include <thread>

#include "exec/executable.h"

namespace ferrule::testing {

struct Rank {
  const exec::Executable* executable;
  std::vector<Tensor> arguments;
};

/// Returns the results of each rank, or throws the failure of the first that has one.
inline std::vector<std::vector<Tensor>> run_ranks(const std::vector<Rank>& ranks,
                                                  runtime::HostChannels* host = nullptr) {
  runtime::Team team(sequence(0, std::ssize(ranks)), runtime::Seconds(300));
  std::vector<std::vector<Tensor>> results(ranks.size());
  std::vector<runtime::Outcome> outcomes(ranks.size());
  std::vector<std::thread> threads;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    threads.emplace_back([&, rank] {
      const auto run = [&] {
        results[rank] = ranks[rank].executable->run(ranks[rank].arguments, host, {rank, &team});
      };
      outcomes[rank] = team.leave(rank, runtime::outcome_of(run));
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const runtime::Outcome& outcome : outcomes) {
    if (outcome) throw Error(*outcome);
  }
  return results;
}

}  // namespace ferrule::testing
