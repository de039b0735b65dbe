#include "worker/client/contribution.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/bytes.h"
#include "common/math/vector_ops.h"
#include "common/model/narrowing.h"

namespace pawl {

Contribution::Contribution(const Plan& plan, WorkerMemory& memory, const proto::Task& task,
                           WorkerMemory::Slot& first)
    : plan_(plan),
      memory_(memory),
      task_(task),
      slot_(first),
      lent_(!plan.async() && !memory.IsLending(first)),
      slice_(plan.SlicesOf(task).first),
      end_(plan.SlicesOf(task).second),
      alone_(end_ - slice_ == 1),
      careful_(task.attempt() > 0 || plan.async()) {
  // Until the shards have said that they are done with it.
  if (slot_.segment) slot_.exposed = {task.step(), task.attempt()};
  for (const Parcel& parcel : plan.layout.parcels()) open_chunks_.push_back(parcel.chunks);
  if (task.has_audit()) hashes_.emplace(plan.outputs());
  BeginSlice(slot_);
}

std::span<float> Contribution::Output(size_t tensor) {
  Partial& partial = plan_.rules[tensor].buffer() ? stack_.back() : Receiver();
  partial.present[tensor] = !plan_.rules[tensor].frozen;
  return Values(partial, tensor);
}

Contribution::Shortcut Contribution::TakeShortcut(bool may_sum) {
  // Checks and hashes are of each slice as the program computed it.
  if (careful_ || hashes_) return Shortcut::kNone;
  if (plan_.job.train().gradient_dtype() == proto::TrainSettings::BF16) {
    taken_ = Shortcut::kPack;
  } else if (may_sum && !alone_ && slice_ == plan_.SlicesOf(task_).first) {
    taken_ = Shortcut::kSum;
  }
  if (took_shortcut()) stack_.back().share = 1;
  return taken_;
}

void Contribution::Withhold(std::map<size_t, float> magnitudes) {
  std::erase_if(magnitudes,
                [&](const auto& entry) { return weight_ == 0 || plan_.rules[entry.first].frozen; });
  for (const auto& [tensor, magnitude] : magnitudes) {
    if (!std::isfinite(magnitude)) NoteUnfit(tensor);
  }
  magnitudes_ = std::move(magnitudes);
}

void Contribution::SetWeight(double weight) {
  weight_ = weight;
  if (!careful_ && !took_shortcut()) stack_.back().share = Share();
}

bool Contribution::HasGradient() const {
  if (magnitudes_) return !magnitudes_->empty();
  for (size_t tensor = 0; tensor < closed_.size(); ++tensor) {
    if (stack_.back().present[tensor] && !plan_.rules[tensor].buffer()) return true;
  }
  return false;
}

bool Contribution::AllGradientsZero() {
  if (magnitudes_)
    return std::ranges::all_of(*magnitudes_, [](const auto& entry) { return entry.second == 0; });
  for (size_t tensor = 0; tensor < closed_.size(); ++tensor) {
    if (!stack_.back().present[tensor] || plan_.rules[tensor].buffer()) continue;
    std::span<const float> values = Values(stack_.back(), tensor);
    std::vector<float> unpacked(taken_ == Shortcut::kPack ? values.size() : 0);
    if (taken_ == Shortcut::kPack) {
      UnpackBf16(values.first(PackedBf16Size(values.size())), unpacked);
      values = unpacked;
    }
    if (SquaredNorm(values) != 0) return false;
  }
  return true;
}

// A slice of weight 0 has nothing to multiply, and shards refuse a share of 0.
float Contribution::Share() const {
  return weight_ > 0 ? plan_.Share(BatchOf(task_), *weight_) : ShareOfSamples();
}

float Contribution::ShareOfSamples() const {
  const uint64_t batch = BatchOf(task_);
  return plan_.Share(batch, static_cast<double>(plan_.batching.SliceSize(batch, slice_)));
}

void Contribution::Close(size_t tensor, std::vector<uint32_t>& complete) {
  if (closed_[tensor]) return;
  closed_[tensor] = true;
  if (weight_ == 0 && !plan_.rules[tensor].buffer()) stack_.back().present[tensor] = false;
  // Before any rounding, which could hide a wrong bit. A buffer may turn out not to count.
  const bool buffer = plan_.rules[tensor].buffer();
  if (!buffer) Hash(tensor);
  if (!unfit_ && stack_.back().present[tensor] && !Prepare(tensor)) NoteUnfit(tensor);
  if (buffer) Hash(tensor);
  if (!alone_ || unfit_) return;
  for (const Chunk& chunk : plan_.layout.ChunksOfTensor(tensor)) {
    if (--open_chunks_[chunk.parcel] == 0) complete.push_back(chunk.parcel);
  }
}

bool Contribution::EndSlice(std::vector<uint32_t>& complete) {
  for (size_t tensor = 0; tensor < closed_.size(); ++tensor) Close(tensor, complete);
  if (hashes_ && weight_) hashes_->AddWeight(*weight_);
  if (alone_) return true;
  // A slice that will wait for its sibling is checked now, while it can still be named.
  const bool last = IsLastSlice();
  const auto pair_on_top = [&] {
    return stack_.size() > 1 && (last || stack_.back().level == stack_[stack_.size() - 2].level);
  };
  for (size_t tensor = 0; !pair_on_top() && !unfit_ && tensor < closed_.size(); ++tensor) {
    if (stack_.back().present[tensor] && !AllFinite(Values(stack_.back(), tensor)))
      NoteUnfit(tensor);
  }
  while (!unfit_ && pair_on_top()) MergeTop();
  if (unfit_) return true;
  if (last) {
    for (size_t tensor = 0; tensor < closed_.size(); ++tensor) Hash(tensor);
    complete.resize(open_chunks_.size());
    std::iota(complete.begin(), complete.end(), 0);
    return true;
  }
  ++slice_;
  BeginSlice(memory_.Take(task_.step(), task_.attempt(), false));
  return false;
}

Outgoing Contribution::outgoing() const {
  const Partial& sum = stack_.front();
  Outgoing outgoing = {{}, sum.values, sum.present};
  proto::Push& header = outgoing.header;
  header.set_task(task_.id());
  header.set_step(task_.step());
  header.set_attempt(task_.attempt());
  header.set_level(alone_ ? 0 : task_.level());
  header.set_index(alone_ ? slice_ : task_.slice());
  header.set_share(sum.share);
  if (taken_ == Shortcut::kPack) header.set_packed(true);
  if (slot_.segment) {
    *header.mutable_segment() = slot_.segment->name();
    header.set_lent(lent_);
  }
  return outgoing;
}

void Contribution::OnDelivered() {
  if (!lent_) slot_.exposed.reset();
}

void Contribution::BeginSlice(const WorkerMemory::Slot& slot) {
  weight_.reset();
  magnitudes_.reset();
  closed_.assign(plan_.rules.size(), false);
  stack_.push_back({0, slot.values, closed_, careful_ ? 1 : Share()});
}

void Contribution::Hash(size_t tensor) {
  if (!hashes_ || !stack_.back().present[tensor]) return;
  hashes_->Add(tensor, Values(stack_.back(), tensor));
}

void Contribution::NoteUnfit(size_t tensor) {
  if (!unfit_ && (!plan_.PassesNonfinite() || plan_.rules[tensor].buffer())) unfit_ = tensor;
}

bool Contribution::Prepare(size_t tensor) {
  if (plan_.rules[tensor].buffer()) return PrepareBuffer(tensor);
  const std::span<float> values = Values(stack_.back(), tensor);
  // NaN has its own remedy, and must not pass for a difference in an audit.
  if (!careful_) return !hashes_ || AllFinite(values);
  if (!plan_.NarrowsGradients()) return Sum({{values, Share()}}, values).first_finite;
  const Narrowing narrowing = Narrowing::OfGradient(plan_, task_.step(), slice_);
  for (const Chunk& chunk : plan_.layout.ChunksOfTensor(tensor)) {
    const std::span<float> part = chunk.In(plan_.layout.tensors()[tensor], values);
    narrowing.Round(chunk, {part, Share()}, part);
  }
  return AllFinite(values);
}

// Running statistics are means over samples, whatever the loss is a mean over.
bool Contribution::PrepareBuffer(size_t tensor) {
  const std::span<float> values = Values(stack_.back(), tensor);
  const bool replace = plan_.rules[tensor].update == TensorRule::Update::kReplace;
  // A replica has the start itself, so it gives only buffers that changed, and subtracts.
  const std::span<const float> start =
      plan_.replicated() ? std::span<float>()
                         : plan_.layout.tensors()[tensor].In({}, memory_.weights());
  if ((replace && slice_ > 0) || std::ranges::equal(start, values)) {
    stack_.back().present[tensor] = false;
    return true;
  }
  const bool exact = plan_.model.tensors(static_cast<int>(tensor)).has_dtype();
  if (replace) return exact ? AllBytes(values) : AllFinite(values);
  std::ranges::transform(start, values, values.begin(), std::minus());
  return Sum({{values, ShareOfSamples()}}, values).first_finite;
}

void Contribution::MergeTop() {
  Partial top = std::move(stack_.back());
  stack_.pop_back();
  Partial& sum = stack_.back();
  for (size_t tensor = 0; tensor < closed_.size(); ++tensor) {
    const auto term = [&](Partial& partial) {
      if (!partial.present[tensor]) return Scaled();
      return Scaled{Values(partial, tensor), plan_.rules[tensor].Weighted(partial.share)};
    };
    if (!top.present[tensor] && (!sum.present[tensor] || sum.share == 1)) continue;
    const Terms terms = top.present[tensor] ? Terms{term(top), term(sum)} : Terms{term(sum)};
    const bool finite = Sum(terms, Values(sum, tensor)).first_finite;
    if (!finite && top.level == 0) NoteUnfit(tensor);
    sum.present[tensor] = true;
  }
  sum.share = 1;
  ++sum.level;
}

std::span<float> Contribution::Values(Partial& partial, size_t tensor) const {
  return plan_.layout.tensors()[tensor].In({}, partial.values.mutable_values());
}

}  // namespace pawl
