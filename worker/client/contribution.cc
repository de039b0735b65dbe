#include "worker/client/contribution.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/bytes.h"
#include "common/math/vector_ops.h"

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
  BeginSlice(slot_);
}

std::span<float> Contribution::Output(size_t tensor) {
  stack_.back().present[tensor] = !plan_.rules[tensor].frozen;
  return Values(stack_.back(), tensor);
}

void Contribution::Close(size_t tensor, std::vector<uint32_t>& complete) {
  if (closed_[tensor]) return;
  closed_[tensor] = true;
  if (!unfit_ && stack_.back().present[tensor] && !Prepare(tensor)) unfit_ = tensor;
  if (!alone_ || unfit_) return;
  for (const Chunk& chunk : plan_.layout.ChunksOfTensor(tensor)) {
    if (--open_chunks_[chunk.parcel] == 0) complete.push_back(chunk.parcel);
  }
}

bool Contribution::EndSlice(std::vector<uint32_t>& complete) {
  for (size_t tensor = 0; tensor < closed_.size(); ++tensor) Close(tensor, complete);
  if (alone_) return true;
  // A slice that will wait for its sibling is checked now, while it can still be named.
  const bool last = slice_ + 1 == end_;
  const auto pair_on_top = [&] {
    return stack_.size() > 1 && (last || stack_.back().level == stack_[stack_.size() - 2].level);
  };
  for (size_t tensor = 0; !pair_on_top() && !unfit_ && tensor < closed_.size(); ++tensor) {
    if (stack_.back().present[tensor] && !AllFinite(Values(stack_.back(), tensor))) unfit_ = tensor;
  }
  while (!unfit_ && pair_on_top()) MergeTop();
  if (unfit_) return true;
  if (last) {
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
  closed_.assign(plan_.rules.size(), false);
  stack_.push_back({0, slot.values, closed_, careful_ ? 1 : Share()});
}

bool Contribution::Prepare(size_t tensor) {
  const TensorRule& rule = plan_.rules[tensor];
  const std::span<float> values = Values(stack_.back(), tensor);
  if (rule.buffer()) {
    const std::span<const float> start = plan_.layout.tensors()[tensor].In({}, memory_.weights());
    const bool replace = rule.update == TensorRule::Update::kReplace;
    if ((replace && slice_ > 0) || std::ranges::equal(start, values)) {
      stack_.back().present[tensor] = false;
      return true;
    }
    if (replace) return AllBytes(values);
    std::ranges::transform(start, values, values.begin(), std::minus());
  }
  if (!careful_) return true;
  if (rule.buffer() || !plan_.NarrowsGradients())
    return Sum({{values, Share()}}, values).first_finite;
  RoundToBf16({values, Share()}, values);
  return AllFinite(values);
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
    if (!finite && top.level == 0 && !unfit_) unfit_ = tensor;
    sum.present[tensor] = true;
  }
  sum.share = 1;
  ++sum.level;
}

std::span<float> Contribution::Values(Partial& partial, size_t tensor) const {
  return plan_.layout.tensors()[tensor].In({}, partial.values.mutable_values());
}

}  // namespace pawl
