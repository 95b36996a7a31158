// Whichever thread waits for something collects all the mail and sorts it for the others. Messages from one
// process keep their order, so once it has said that a rank has ended, nothing more of that rank is to come.
#include "runtime/mpi/cluster.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <thread>
#include <unordered_map>
#include <utility>

#include "runtime/mpi/exchange.h"
#include "runtime/mpi/world.h"

namespace ferrule::runtime::mpi {
namespace {

using Clock = std::chrono::steady_clock;

/// The first field of a message.
enum Topic : int64_t { Greeting, Arrived, Payload, Ended };

/// About the time that a peer who is already there takes to answer.
constexpr std::chrono::microseconds kSpinTime{500};

void pause_after(Clock::duration waited) {
  if (waited < kSpinTime) return std::this_thread::yield();
  std::this_thread::sleep_for(polling_pause(waited));
}

std::string host_name() {
  char name[HOST_NAME_MAX + 1] = "";
  gethostname(name, HOST_NAME_MAX);
  return name;
}

/// What has come for one team, which may not have formed in this process yet.
struct TeamMail {
  /// By the ranks that lead the sending and the receiving party. Any two ranks come to the collectives that
  /// they share in the same order.
  std::map<std::pair<int64_t, int64_t>, std::deque<MessageReader>> payloads;
  std::map<int64_t, Outcome> ended;
  /// Set once this process is done with the team: how many ends will have come when the others are too.
  std::optional<size_t> last_end;
};

/// A client's channel. Here a process goes by its MPI rank, except in messages for the user.
class Channel final : public Peers, public std::enable_shared_from_this<Channel> {
 public:
  explicit Channel(World& world)
      : world_(world), number_(world.open_channel()), greetings_(world.size()), farewells_(world.size()) {}
  ~Channel() override { world_.close_channel(number_); }

  Cluster introduce(const ClusterOptions& options) {
    const Message greeting = MessageWriter()
                                 .integer(Greeting)
                                 .text(options.version)
                                 .integer(options.process.value_or(world_.rank()))
                                 .integer(options.device_count)
                                 .text(host_name())
                                 .finish();
    greetings_[world_.rank()].emplace(greeting).integer();
    send_to(sequence(0, world_.size()), greeting);
    Dims device_counts;
    const auto start = Clock::now();
    for (int rank = 0; rank < world_.size(); ++rank) {
      MessageReader& reader = await_greeting(rank, start, options.timeout);
      if (const std::string_view version = reader.text(); version != options.version) {
        fail(Code::FailedPrecondition, "MPI rank ", rank, " has Ferrule ", version, ", and this process ",
             options.version);
      }
      indices_.push_back(reader.integer());
      device_counts.push_back(reader.integer());
      names_.push_back(cat("process ", indices_.back(), " on ", reader.text()));
    }
    if (!std::ranges::is_permutation(indices_, sequence(0, world_.size())))
      fail(Code::InvalidArgument, "expected each node_id below ", world_.size(), " once, found ", indices_);
    Cluster cluster{.process = indices_[world_.rank()], .peers = shared_from_this()};
    for (int64_t index = 0; index < world_.size(); ++index) {
      const int64_t rank = std::ranges::find(indices_, index) - indices_.begin();
      hosts_.insert(hosts_.end(), device_counts[rank], rank);
      cluster.owners.insert(cluster.owners.end(), device_counts[rank], index);
    }
    known_farewells_.resize(farewells_.size());
    return cluster;
  }

  void announce(const Arrival& arrival) override {
    const DeviceGroup& group = arrival.group;
    MessageWriter writer;
    writer.integer(Arrived).text(group.key).integer(group.size).integers(group.assignment);
    writer.integer(std::bit_cast<int64_t>(group.timeout.count())).integer(group.launch_id);
    writer.integer(arrival.device).integer(arrival.ticket).outcome(arrival.failure);
    send_to(group.assignment.empty() ? sequence(0, world_.size()) : hosts_of(group.assignment),
            writer.finish());
  }

  std::vector<Arrival> take_arrivals() override {
    const std::lock_guard lock(mutex_);
    collect();
    known_farewells_ = farewells_;
    known_loss_ = loss_;
    return std::exchange(arrivals_, {});
  }

  Outcome find_loss(const DeviceGroup& group, const Dims& arrived) const override {
    if (known_loss_ && needs_others(group, arrived)) return explain(*known_loss_, to_string(group));
    if (std::ranges::none_of(known_farewells_, &Outcome::has_value)) return {};
    const Dims candidates = group.assignment.empty() ? sequence(0, std::ssize(hosts_)) : group.assignment;
    Dims gone;
    for (const int64_t device : candidates) {
      if (known_farewells_[hosts_[device]] && !contains(arrived, device)) gone.push_back(device);
    }
    if (gone.empty() || std::ssize(candidates) - std::ssize(gone) >= group.size) return {};
    return absence(gone[0], *known_farewells_[hosts_[gone[0]]], to_string(group));
  }

  std::shared_ptr<RemoteRanks> connect(const Dims& devices, int64_t team, Seconds timeout) override;

 private:
  class Link;

  Dims hosts_of(const Dims& devices) const {
    Dims hosts;
    for (const int64_t device : devices) hosts.push_back(hosts_[device]);
    return hosts;
  }

  bool needs_others(const DeviceGroup& group, const Dims& arrived) const {
    const auto is_remote = [&](int64_t device) { return hosts_[device] != world_.rank(); };
    return group.size > std::ranges::count(hosts_, world_.rank()) ||
           std::ranges::any_of(group.assignment.empty() ? arrived : group.assignment, is_remote);
  }

  Error absence(int64_t device, const Error& farewell, std::string_view occasion) const {
    return {farewell.code(), cat("device ", device, " cannot join ", occasion, ": its process ",
                                 indices_[hosts_[device]], ' ', farewell.what())};
  }

  Error explain(const Loss& loss, std::string_view occasion) const {
    std::string names;
    for (const int64_t rank : loss.processes)
      names += cat(names.empty() ? "" : " and ",
                   rank < std::ssize(names_) ? names_[rank] : cat("MPI rank ", rank));
    return {loss.reason.code(), cat(occasion, " cannot go on: ", names, ' ', loss.reason.what())};
  }

  /// Once to each.
  void send_to(Dims processes, const Message& message) {
    std::ranges::sort(processes);
    processes.erase(std::ranges::unique(processes).begin(), processes.end());
    for (const int64_t process : processes) world_.send(static_cast<int>(process), number_, message);
  }

  MessageReader& await_greeting(int rank, Clock::time_point start, Seconds timeout) {
    for (collect(); !greetings_[rank]; collect()) {
      if (loss_) throw explain(*loss_, "making a client");
      if (const Outcome& farewell = farewells_[rank])
        fail(farewell->code(), "MPI rank ", rank, ' ', farewell->what());
      if (Clock::now() - start >= timeout)
        fail(Code::DeadlineExceeded, "MPI rank ", rank, " made no client within ", name_duration(timeout));
      pause_after(Clock::now() - start);
    }
    return *greetings_[rank];
  }

  // These need the lock, once the channel is shared.
  void collect() {
    Mail mail = world_.receive(number_);
    loss_ = std::move(mail.loss);
    for (Letter& letter : mail.letters) {
      if (letter.message) {
        sort(letter.sender, MessageReader(std::move(*letter.message)));
      } else if (!farewells_[letter.sender]) {
        farewells_[letter.sender] = letter.farewell;
      }
    }
  }

  void sort(int sender, MessageReader reader) {
    const int64_t topic = reader.integer();
    if (topic == Greeting) {
      greetings_[sender] = std::move(reader);
    } else if (topic == Arrived) {
      DeviceGroup group{std::string(reader.text()), reader.integer(), reader.integers(),
                        Seconds(std::bit_cast<double>(reader.integer())), reader.integer()};
      arrivals_.push_back({std::move(group), reader.integer(), reader.integer(), reader.outcome()});
    } else {
      const int64_t team = reader.integer();
      const int64_t rank = reader.integer();
      if (topic == Ended) {
        teams_[team].ended[rank] = reader.outcome();
        return forget_if_over(team);
      }
      const int64_t receiver = reader.integer();
      teams_[team].payloads[{rank, receiver}].push_back(std::move(reader));
    }
  }

  void forget_if_over(int64_t team) {
    if (const TeamMail& mail = teams_[team]; mail.last_end == mail.ended.size()) teams_.erase(team);
  }

  World& world_;
  const int number_;
  /// By process: the host's number for it, and its name with its machine's.
  Dims indices_;
  std::vector<std::string> names_;
  /// By device: its process.
  Dims hosts_;

  std::mutex mutex_;
  std::vector<std::optional<MessageReader>> greetings_;
  std::vector<Outcome> farewells_;
  std::optional<Loss> loss_;
  /// As of the last `take_arrivals`, so that no process counts as gone before its arrivals are known.
  std::vector<Outcome> known_farewells_;
  std::optional<Loss> known_loss_;
  std::vector<Arrival> arrivals_;
  std::unordered_map<int64_t, TeamMail> teams_;
};

/// The ranks of one team that are in other processes.
class Channel::Link final : public RemoteRanks {
 public:
  Link(std::shared_ptr<Channel> channel, Dims devices, int64_t team, Seconds timeout)
      : channel_(std::move(channel)),
        devices_(std::move(devices)),
        hosts_(channel_->hosts_of(devices_)),
        own_(channel_->world_.rank()),
        team_(team),
        timeout_(timeout) {}

  ~Link() override {
    outcome_of([&] {
      const std::lock_guard lock(channel_->mutex_);
      TeamMail& mail = channel_->teams_[team_];
      mail.payloads.clear();
      mail.last_end = hosts_.size() - std::ranges::count(hosts_, own_);
      channel_->forget_if_over(team_);
    });
  }

  bool holds(int rank) const override { return hosts_[rank] != own_; }

  void perform(const Meeting& meeting, const std::function<void()>& check) override {
    const Exchange exchange(meeting, hosts_, own_);
    const size_t count = exchange.parties().size();
    for (int round = 0; round < exchange.round_count(); ++round) {
      // Each starts with its neighbour, so that not all send to the same one at once.
      for (size_t step = 1; step < count; ++step)
        send(meeting, exchange, round, (exchange.own() + step) % count);
      Payloads received(count);
      const auto start = Clock::now();
      while (!receive(meeting, exchange, received, Clock::now() - start >= timeout_)) {
        check();
        pause_after(Clock::now() - start);
      }
      std::vector<const std::byte*> payloads(count);
      for (size_t party = 0; party < count; ++party) {
        if (received[party])
          payloads[party] = received[party]->payload(exchange.payload_bytes(round, party, exchange.own()));
      }
      exchange.unpack(round, std::move(payloads));
    }
  }

  void announce_end(int rank, const Outcome& outcome) noexcept override {
    // If this fails, the others find out by their time-outs.
    outcome_of([&] {
      channel_->send_to(
          hosts_, MessageWriter().integer(Ended).integer(team_).integer(rank).outcome(outcome).finish());
    });
  }

 private:
  /// By party.
  using Payloads = std::vector<std::optional<MessageReader>>;

  static int64_t leader(const Meeting& meeting, const Exchange& exchange, size_t party) {
    return meeting.group[exchange.parties()[party].positions[0]];
  }

  void send(const Meeting& meeting, const Exchange& exchange, int round, size_t party) {
    MessageWriter writer;
    writer.integer(Payload).integer(team_);
    writer.integer(leader(meeting, exchange, exchange.own())).integer(leader(meeting, exchange, party));
    writer.integer(static_cast<int64_t>(meeting.op.signature)).text(meeting.op.description);
    const int64_t bytes = exchange.payload_bytes(round, exchange.own(), party);
    Message message = writer.finish(bytes);
    exchange.pack(round, party, message.data() + message.size - bytes);
    channel_->world_.send(static_cast<int>(exchange.parties()[party].process), channel_->number_,
                          std::move(message));
  }

  /// Adds what has come, and returns whether that is all. Throws where the rest is known not to come.
  bool receive(const Meeting& meeting, const Exchange& exchange, Payloads& received, bool is_late) {
    const std::string& description = meeting.op.description;
    const int64_t own = leader(meeting, exchange, exchange.own());
    const std::lock_guard lock(channel_->mutex_);
    channel_->collect();
    TeamMail& mail = channel_->teams_[team_];
    Dims missing;
    for (size_t party = 0; party < received.size(); ++party) {
      if (party == exchange.own() || received[party]) continue;
      const int64_t theirs = leader(meeting, exchange, party);
      std::deque<MessageReader>& queue = mail.payloads[{theirs, own}];
      if (queue.empty()) {
        for (const int64_t position : exchange.parties()[party].positions)
          missing.push_back(meeting.group[position]);
        continue;
      }
      MessageReader& reader = received[party].emplace(std::move(queue.front()));
      queue.pop_front();
      const auto signature = static_cast<uint64_t>(reader.integer());
      if (const std::string_view other = reader.text(); signature != meeting.op.signature) {
        fail(Code::InvalidArgument, "the devices disagree: device ", devices_[own], " is in ", description,
             ", and device ", devices_[theirs], " in ", other);
      }
    }
    if (missing.empty()) return true;

    if (channel_->loss_) throw channel_->explain(*channel_->loss_, description);
    for (const auto& [rank, outcome] : mail.ended) {
      if (outcome) throw failure_of(devices_[rank], *outcome);
    }
    Dims late;
    for (const int64_t rank : missing) {
      if (mail.ended.contains(rank)) {
        fail(Code::Aborted, "device ", devices_[rank], " finished without joining ", description,
             ", where device ", devices_[own], " waits");
      }
      if (const Outcome& farewell = channel_->farewells_[hosts_[rank]])
        throw channel_->absence(devices_[rank], *farewell, description);
      late.push_back(devices_[rank]);
    }
    if (is_late)
      fail(Code::DeadlineExceeded, name_devices(late), " did not come to ", description, " within ",
           name_duration(timeout_));
    return false;
  }

  const std::shared_ptr<Channel> channel_;
  /// These two are by rank.
  const Dims devices_;
  const Dims hosts_;
  const int64_t own_;
  const int64_t team_;
  const Seconds timeout_;
};

std::shared_ptr<RemoteRanks> Channel::connect(const Dims& devices, int64_t team, Seconds timeout) {
  return std::make_shared<Link>(shared_from_this(), devices, team, timeout);
}

}  // namespace

Cluster join_cluster(const ClusterOptions& options) {
  World& world = World::join(options.timeout, options.heartbeat_timeout);
  // Opened first, so that the others hear of a refusal when it closes.
  const auto channel = std::make_shared<Channel>(world);
  if (options.process_count.value_or(world.size()) != world.size()) {
    fail(Code::InvalidArgument, "num_nodes is ", *options.process_count, ", but mpiexec has started ",
         world.size(), " processes");
  }
  return channel->introduce(options);
}

}  // namespace ferrule::runtime::mpi
