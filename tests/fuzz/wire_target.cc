// The input is a script. It drives a real run, and tampers with the messages on their way.

#include <glog/logging.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <bit>

#include "common/base/bytes.h"
#include "common/base/limits.h"
#include "common/base/random.h"
#include "common/model/model_spec.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/relay.h"
#include "tests/fuzz/target.h"

namespace pawl::fuzz {
namespace {

using proto::Envelope;

// The first byte of a script is a set of these,
enum Mode : uint8_t { kTables = 1, kAsync = 2, kReplicas = 4, kTwins = 8 };

// and the second of these.
enum Variant : uint8_t {
  kTwoShards = 1,
  kThreeSlices = 2,
  kContinue = 4,
  kSkipNonfinite = 8,
  kClipByTensor = 16,
  kSaveOften = 32,
  kEvaluate = 64,
  kSmallParcels = 128,
};

// Then come actions, each with its arguments. "The packet" is the first in the queue.
enum Action : uint8_t {
  kRun,        // count: steps of the relay
  kSeek,       // body, skip: until the packet has that body, after skipping some that do
  kWait,       // beats: with all that happens in them
  kTick,       // At once, ahead of the queue.
  kEdit,       // an edit of the packet's header
  kMerge,      // bytes: an encoded Envelope, into the packet's header
  kPayload,    // size, bits
  kReaddress,  // node, peer, kind
  kMake,       // node, peer, kind: an empty packet, for other actions to fill
  kDrop,
  kDelay,
  kRemember,
  kReplay,   // The packet that was remembered.
  kRestart,  // node
  kStop,     // node
  kFlaw,     // node, flaw
  kDisk,     // well, full or hanging
  kStorm,    // seed, rarity, count: steps of the relay, among edits that follow from the seed
  kActions,
};

constexpr uint64_t kMostInputs = 1500;
// After the script, for what it did to take effect.
constexpr uint64_t kAftermathInputs = 150;
// Large models are legal, and so is the memory that they take.
constexpr uint64_t kMostElements = 4 * kChunkElements;

template <typename Proto>
Proto FromText(const std::string& text) {
  Proto message;
  CHECK(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

Relay MakeRelay(Choices& choices) {
  const uint8_t mode = choices.Byte();
  const uint8_t variant = choices.Byte();
  static const auto base_job = FromText<proto::Job>(R"(
    run { dir: "/run" log_every_steps: 1 }
    cluster { workers: 2 }
    train { steps: 4 batch_size: 4 slices: 2 clip_norm: 1 }
    optimizer { kind: ADAM betas: [0.9, 0.99] schedule: COSINE group { match: "a" } }
    checkpoint { keep: 2 }
    faults {
      heartbeat_timeout: 1 stall_warning: 0.5 stall_timeout: 1 startup_timeout: 2 give_up_after: 5
    })");
  static const auto base_model = FromText<proto::ModelSpec>(R"(
    samples: 9
    tensors { name: "a" shape: [2, 3] }
    tensors { name: "b" shape: 2 frozen: true }
    tensors { name: "c" shape: 5 })");
  proto::Job job = base_job;
  proto::ModelSpec model = base_model;
  if (mode & kTables) {
    *model.add_tables() = FromText<proto::TableSpec>(R"(name: "e" dim: 2 init_scale: 1)");
    *job.mutable_model() = FromText<proto::ModelSettings>("min_count: 2 expire_after_steps: 2");
  }
  if (mode & kReplicas) {
    model.set_replicated(true);
    model.set_hears_events(true);
    model.set_has_finale(true);
    job.mutable_optimizer()->clear_group();
  }
  if (mode & kTwins) job.mutable_cluster()->set_replicas(2);
  if (mode & kAsync) job.mutable_train()->set_mode(proto::TrainSettings::ASYNC);
  if (variant & kTwoShards) job.mutable_cluster()->set_shards(2);
  if (variant & kThreeSlices) job.mutable_train()->set_slices(3);
  if (variant & kContinue) job.mutable_faults()->set_on_worker_loss(proto::FaultSettings::CONTINUE);
  if (variant & kSkipNonfinite) job.mutable_faults()->set_on_nonfinite(proto::FaultSettings::SKIP);
  if (variant & kClipByTensor) job.mutable_train()->set_clip_scope(proto::TrainSettings::TENSOR);
  if (variant & kSaveOften) job.mutable_checkpoint()->set_every_steps(2);
  if (variant & kEvaluate) {
    model.set_eval_samples(3);
    job.mutable_train()->set_eval_every_steps(2);
  }
  return {job, std::move(model), variant & kSmallParcels ? 4 : kParcelElements};
}

bool IsLarge(const proto::ModelSpec& model) {
  uint64_t elements = 0;
  for (const proto::TensorSpec& tensor : model.tensors()) elements += ElementCount(tensor);
  return elements > kMostElements && CheckModel(model).ok();
}

class Script {
 public:
  explicit Script(std::string_view bytes) : choices_(bytes), relay_(MakeRelay(choices_)) {}

  // Returns whether the run finished.
  bool Play() {
    while (!choices_.empty() && !spent()) Act();
    const uint64_t end = relay_.inputs() + kAftermathInputs;
    while (relay_.inputs() < end && !spent()) relay_.Step();
    return relay_.finished();
  }

 private:
  bool spent() const { return relay_.over() || relay_.inputs() > kMostInputs; }
  size_t ChooseNode() { return choices_.Below(relay_.nodes()); }

  void Act() {
    const auto action = static_cast<Action>(choices_.Below(kActions));
    switch (action) {
      case kRun:
        for (int count = choices_.Byte(); count > 0 && !spent(); --count) relay_.Step();
        return;
      case kSeek:
        return Seek();
      case kWait:
        return Wait();
      case kStorm:
        return Storm();
      case kTick:
        return relay_.Tick();
      case kMake:
        return Readdress(relay_.queue().emplace_front());
      case kReplay:
        return relay_.queue().push_front(remembered_);
      case kRestart:
        return relay_.Restart(ChooseNode());
      case kStop:
        return relay_.RequestStop(ChooseNode());
      case kFlaw: {
        const size_t node = ChooseNode();
        const size_t flaw = choices_.Below(static_cast<size_t>(Relay::Flaw::kCount));
        return relay_.SetFlaw(node, static_cast<Relay::Flaw>(flaw));
      }
      case kDisk: {
        const size_t state = choices_.Below(3);
        relay_.disk().SetFull(state == 1);
        return relay_.SetDiskHangs(state == 2);
      }
      default:
        while (relay_.queue().empty() && !spent()) relay_.Step();
        if (!relay_.queue().empty()) Tamper(action, relay_.queue());
    }
  }

  void Tamper(Action action, std::deque<Relay::Packet>& queue) {
    Relay::Packet& packet = queue.front();
    Envelope& header = packet.incoming.message.header;
    if (action == kEdit) Edit(choices_, header);
    if (action == kMerge) {
      Envelope patch;
      if (patch.ParseFromString(std::string(choices_.Bytes()))) header.MergeFrom(patch);
    }
    if (action == kPayload) ChangePayload(packet.incoming.message.payload);
    if (action == kReaddress) Readdress(packet);
    if (action == kRemember) remembered_ = packet;
    if (action == kDelay) queue.push_back(packet);
    if (action == kDrop || action == kDelay) return queue.pop_front();
    DropIfImpractical();
  }

  void DropIfImpractical() {
    Incoming& incoming = relay_.queue().front().incoming;
    // The transport gives a message with no other kind of news.
    if (incoming.kind != Incoming::Kind::kMessage) incoming.message = {};
    const Envelope& header = incoming.message.header;
    const uint64_t state_bytes =
        std::max(header.snapshot_request().state_bytes(), header.snapshot_reply().state_bytes());
    if ((state_bytes > kMostElements && state_bytes <= kMaxStateBytes) ||
        IsLarge(header.report().hello().model()) || IsLarge(header.order().setup().model())) {
      relay_.queue().pop_front();
    }
  }

  void Seek() {
    constexpr uint64_t kPatience = 300;
    const int body = 1 + choices_.Below(Envelope::kSnapshotReply);
    size_t skip = choices_.Below(32);
    for (const uint64_t end = relay_.inputs() + kPatience; relay_.inputs() < end && !spent();
         relay_.Step()) {
      if (relay_.queue().empty()) continue;
      if (relay_.queue().front().incoming.message.header.body_case() == body && skip-- == 0) return;
    }
  }

  // A run costs far more than an edit, so this makes many in one.
  void Storm() {
    const uint8_t high = choices_.Byte();
    Random random(DeriveSeed(high << 8 | choices_.Byte(), relay_.inputs()));
    const size_t rarity = 1 + choices_.Below(16);
    for (int count = choices_.Byte(); count > 0 && !spent(); --count) {
      if (!relay_.queue().empty() && random.Below(rarity) == 0) {
        std::string noise;
        for (int i = 0; i < 4; ++i) AppendNumber(random.Next(), noise);
        Choices edit(noise);
        Edit(edit, relay_.queue().front().incoming.message.header);
        DropIfImpractical();
      }
      relay_.Step();
    }
  }

  void Wait() {
    for (size_t beats = choices_.Below(32); beats > 0 && !spent(); --beats) {
      relay_.Tick();
      while (!relay_.queue().empty() && !spent()) relay_.Step();
    }
  }

  void ChangePayload(Buffer& payload) {
    const size_t size = choices_.Integer(payload.size()) % 64;
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(choices_.Integer(0)));
    payload = size == 0 ? Buffer() : Buffer::CopyOf(std::vector<float>(size, value));
  }

  void Readdress(Relay::Packet& packet) {
    constexpr Incarnation kStranger = 1000;
    packet.to = ChooseNode();
    const size_t who = choices_.Below(relay_.nodes() + 2);
    const auto kind = static_cast<Peer::Kind>(choices_.Below(3));
    if (kind == Peer::Kind::kDialled) {
      packet.incoming.peer = Peer::Dialled(who == 0 ? kCoordinatorLink : who - 1);
    } else {
      packet.incoming.peer = {kind,
                              who < relay_.nodes() ? relay_.incarnation(who) : kStranger + who};
    }
    const size_t news = choices_.Below(16);
    packet.incoming.kind = news <= static_cast<size_t>(Incoming::Kind::kRejected)
                               ? static_cast<Incoming::Kind>(news)
                               : Incoming::Kind::kMessage;
  }

  Choices choices_;
  Relay relay_;
  Relay::Packet remembered_;
};

bool RunWire(std::string_view bytes) { return Script(bytes).Play(); }

std::string Words(std::initializer_list<int> bytes) { return {bytes.begin(), bytes.end()}; }

std::string SeekTo(Envelope::BodyCase body, int skip) { return Words({kSeek, body - 1, skip}); }

std::string Merge(const std::string& text) {
  const std::string bytes = FromText<Envelope>(text).SerializeAsString();
  return Words({kMerge, static_cast<int>(bytes.size())}) + bytes;
}

// With one shard, so that node 1 is the shard and nodes 2 and 3 are the workers.
std::vector<Seed> WireSeeds() {
  const std::string training = Words({kEvaluate}) + SeekTo(Envelope::kWeights, 3);
  const std::string to_the_end = Words({kRun, 255, kRun, 255});
  const auto flaw = [&](Relay::Flaw flaw) {
    return training + Words({kFlaw, 2, static_cast<int>(flaw)}) + to_the_end;
  };
  const auto from = [](int node, Peer::Kind kind) {
    return Words({kMake, 0, node, static_cast<int>(kind), 0});
  };
  constexpr int kMuted = static_cast<int>(Relay::Flaw::kMute);
  std::vector<Seed> seeds = {
      {"plain", Words({0}) + to_the_end},
      {"every_variant", Words({255}) + to_the_end},
      {"new_coordinator", training + Words({kRestart, 0}) + to_the_end},
      {"new_shard", training + Words({kRestart, 1}) + to_the_end},
      {"new_worker", training + Words({kRestart, 2}) + to_the_end},
      {"mute", flaw(Relay::Flaw::kMute)},
      {"stuck", flaw(Relay::Flaw::kStuck)},
      {"nan", flaw(Relay::Flaw::kNaN)},
      {"sparse", flaw(Relay::Flaw::kSparse)},
      {"stop", training + Words({kStop, 1}), false},
      {"full_disk", training + Words({kDisk, 1}) + to_the_end, false},
      {"status", training + from(5, Peer::Kind::kCaller) + Merge("status_request {}")},
      {"heartbeat", training + from(2, Peer::Kind::kHeartbeat) +
                        Merge("heartbeat { activity: PAUSED pause_reason: 'x' }")},
      {"setup_with_huge_batch", training + SeekTo(Envelope::kOrder, 0) + Merge(R"(order {
         generation { counter: 9 }
         setup {
           job { train { slices: 1 batch_size: 18446744073709551615 } optimizer { betas: [0, 0] } }
           parcel_elements: 8 shards {} model { samples: 9 tensors { name: "a" } }
         } })") + to_the_end,
       std::nullopt},
      // Node 2 declares the model while the others are mute, and then stalls in the evaluation.
      {"stall_in_huge_evaluation",
       Words({kEvaluate, kFlaw, 1, kMuted, kFlaw, 3, kMuted, kRun, 1}) +
           SeekTo(Envelope::kReport, 0) +
           Merge("report { hello { model { eval_samples: 72057594037927936 } } }") +
           Words({kRestart, 1, kRun, 150, kFlaw, 2, kMuted, kWait, 8}),
       false},
  };
  // Each kind of message, early and late, comes first intact and then with its first field removed.
  for (const Envelope::BodyCase body :
       {Envelope::kReport, Envelope::kOrder, Envelope::kPull, Envelope::kWeights, Envelope::kPush,
        Envelope::kPushAck, Envelope::kSnapshotRequest, Envelope::kSnapshotReply}) {
    for (const int skip : {0, 3, 6}) {
      seeds.push_back(
          {fmt::format("edit_{}_{}", static_cast<int>(body), skip),
           Words({kEvaluate}) + SeekTo(body, skip) + Words({kRemember, kEdit, 1, 2, 0, kReplay})});
    }
  }
  for (const int variant : {0, int{kEvaluate}, 255}) {
    for (const int calm : {0, 30, 80}) {
      seeds.push_back({fmt::format("storm_{}_{}", variant, calm),
                       Words({variant, kRun, calm, kStorm, 0, 0, 5, 200}), std::nullopt});
    }
  }
  std::vector<Seed> in_each_mode;
  for (const int mode : {0, int{kTables}, kTables | kAsync, int{kReplicas}, kTables | kTwins}) {
    for (Seed seed : seeds) {
      if (mode != 0 && seed.name != "plain") seed.accepted.reset();
      seed.name += fmt::format("_{}", mode);
      seed.bytes.insert(0, Words({mode}));
      in_each_mode.push_back(std::move(seed));
    }
  }
  return in_each_mode;
}

}  // namespace

const Target kWireTarget = {"wire", RunWire, WireSeeds};

}  // namespace pawl::fuzz
