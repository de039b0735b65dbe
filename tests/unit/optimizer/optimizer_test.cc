#include "ps/optimizer/optimizer.h"

#include <map>

#include "common/job/job.h"
#include "tests/unit/optimizer/targets.h"

namespace pawl {
namespace {

using Settings = proto::OptimizerSettings;

constexpr const char* kOptimizerCases[] = {
    "kind = 'sgd'",
    "kind = 'sgd', weight_decay = 0.1",
    "kind = 'sgd', momentum = 0.9, weight_decay = 0.1",
    "kind = 'sgd', momentum = 0.8, nesterov = true, weight_decay = 0.1",
    "kind = 'adam'",
    "kind = 'adam', betas = [0.5, 0.9], eps = 0.1, weight_decay = 0.1, momentum = 0.3",
    "kind = 'adam', betas = [0, 0], eps = 0.1",
    "kind = 'adamw', weight_decay = 0.1",
    "kind = 'adagrad'",
    "kind = 'adagrad', eps = 0.1, weight_decay = 0.1",
    "kind = 'rmsprop'",
    "kind = 'rmsprop', alpha = 0.9, eps = 0.1, momentum = 0.7, weight_decay = 0.1",
    "kind = 'ftrl'",
    "kind = 'ftrl', l1 = 0.5, l2 = 2",
    "group = [{match = 'w', kind = 'adamw', lr_multiplier = 0.5, weight_decay = 0.2}]",
    "momentum = 0.5, weight_decay = 0.1, group = [{match = 'w', gradient_multiplier = -3}]",
};

// One element in f64, by the algorithms in torch.optim's documentation, and in TensorFlow's.
struct ReferenceElement {
  void Step(const Settings& settings, const TensorRule& rule, double lr, double g) {
    ++t;
    if (rule.kind == Settings::ADAMW) {
      w -= lr * rule.weight_decay * w;
    } else {
      g += rule.weight_decay * w;
    }
    const double mu = settings.momentum();
    if (rule.kind == Settings::SGD) {
      if (mu != 0) {
        double& b = state["momentum_buffer"];
        b = t == 1 ? g : mu * b + g;
        g = settings.nesterov() ? g + mu * b : b;
      }
      w -= lr * g;
    } else if (rule.kind == Settings::ADAGRAD) {
      state["sum"] += g * g;
      w -= lr * g / (std::sqrt(state["sum"]) + settings.eps());
    } else if (rule.kind == Settings::FTRL) {
      const double old_root = std::sqrt(0.1 + state["accumulator"]);
      const double root = std::sqrt(0.1 + (state["accumulator"] += g * g));
      const double z = state["linear"] += g - (root - old_root) / lr * w;
      const double l1 = settings.l1();
      w = std::abs(z) > l1 ? (std::copysign(l1, z) - z) / (root / lr + 2 * settings.l2()) : 0;
    } else if (rule.kind == Settings::RMSPROP) {
      double& v = state["square_avg"];
      v = settings.alpha() * v + (1 - settings.alpha()) * g * g;
      g /= std::sqrt(v) + settings.eps();
      if (mu > 0) g = state["momentum_buffer"] = mu * state["momentum_buffer"] + g;
      w -= lr * g;
    } else {
      double& m = state["exp_avg"];
      double& v = state["exp_avg_sq"];
      m = settings.betas(0) * m + (1 - settings.betas(0)) * g;
      v = settings.betas(1) * v + (1 - settings.betas(1)) * g * g;
      const double m_hat = m / (1 - std::pow(settings.betas(0), t));
      const double v_hat = v / (1 - std::pow(settings.betas(1), t));
      w -= lr * m_hat / (std::sqrt(v_hat) + settings.eps());
    }
  }

  double w = 0;
  double t = 0;
  std::map<std::string, double> state;
};

// A chunk whose arrays are unaligned, and fenced by values that must not change.
class TestChunk {
 public:
  TestChunk(const std::string& optimizer, std::span<const float> weights)
      : size_(weights.size()), memory_(Blank()) {
    proto::ModelSpec model;
    model.set_samples(1);
    model.add_tensors()->set_name("w");
    plan_ = *Plan::Make(ParseJob("optimizer = {" + optimizer + "}", {"j"})->settings, model);
    std::ranges::copy(weights, Array(0).begin());
    for (size_t i = 0; i < rule().slots.size(); ++i) std::ranges::fill(Array(1 + i), 0.0F);
  }

  const Settings& settings() const { return plan_->job.optimizer(); }
  const TensorRule& rule() const { return plan_->rules[0]; }
  const std::vector<float>& memory() const { return memory_; }
  // The weights, then the slots.
  std::span<float> Array(size_t index) { return {Start(memory_, index), size_}; }

  void Update(const UpdateScalars& scalars, std::span<const float> gradient, bool in_place = true) {
    const std::vector<float> before = memory_;
    std::vector<float> spare = Blank();
    std::vector<float>& out = in_place ? memory_ : spare;
    ChunkArrays<const float> from = {Start(memory_, 0)};
    ChunkArrays<float> to = {Start(out, 0)};
    for (size_t i = 0; i < rule().slots.size(); ++i) {
      from.slots[i] = Start(memory_, 1 + i);
      to.slots[i] = Start(out, 1 + i);
    }
    Updater(settings(), rule(), scalars).Run({{gradient}}, from, to);
    if (!in_place) {
      EXPECT_TRUE(SameBits(memory_, before));
      memory_ = spare;
    }
    for (size_t i = 0; i < memory_.size(); i += size_ + 1) EXPECT_EQ(memory_[i], kFence);
  }

 private:
  static constexpr float kFence = 12345;

  std::vector<float> Blank() const {
    return std::vector<float>((1 + kMaxSlots) * (size_ + 1) + 1, kFence);
  }
  float* Start(std::vector<float>& memory, size_t index) const {
    return memory.data() + 1 + index * (size_ + 1);
  }

  size_t size_;
  std::vector<float> memory_;
  std::shared_ptr<const Plan> plan_;
};

TEST(OptimizerTest, FollowsTheFloat64Reference) {
  constexpr size_t kSize = 37;
  for (const char* optimizer : kOptimizerCases) {
    for (const uint64_t first_update : {uint64_t{0}, uint64_t{1} << 32}) {
      SCOPED_TRACE(fmt::format("{} from update {}", optimizer, first_update));
      Random random(2);
      TestChunk chunk(optimizer, RandomFloats(random, kSize));
      const TensorRule& rule = chunk.rule();
      std::vector<ReferenceElement> reference;
      for (const float w : chunk.Array(0)) reference.push_back({w, 1.0 * first_update});
      for (uint64_t step = 0; step < 200; ++step) {
        // FTRL's weights scale with the rate, and would leave the range that the limits are for.
        const double least_lr = rule.kind == Settings::FTRL ? 0.5 : 0;
        const UpdateScalars scalars = {least_lr + 0.02 * random.Uniform(), 1 - random.Uniform() / 2,
                                       first_update + step};
        const std::vector<float> gradient = RandomFloats(random, kSize);
        chunk.Update(scalars, gradient, step % 3 != 0);
        for (size_t i = 0; i < kSize; ++i) {
          ReferenceElement& element = reference[i];
          element.Step(chunk.settings(), rule, scalars.lr * rule.lr_multiplier,
                       gradient[i] * rule.gradient_multiplier * scalars.clip);
          ASSERT_NEAR(chunk.Array(0)[i], element.w, 5e-6) << "step " << step;
          ASSERT_EQ(element.state.size(), rule.slots.size());
          for (size_t slot = 0; slot < rule.slots.size(); ++slot) {
            const double expected = element.state.at(rule.slots[slot]);
            ASSERT_NEAR(chunk.Array(1 + slot)[i], expected, 5e-6 * (1 + std::abs(expected)));
          }
        }
      }
    }
  }
}

TEST(OptimizerTest, BitsDependOnNeitherTargetNorLengthNorPlace) {
  constexpr size_t kLongest = 272;
  Random random(3);
  const std::vector<float> weights = RandomFloats(random, kLongest, 20);
  // From subnormal squares to huge ones.
  const std::vector<float> gradients = RandomFloats(random, kLongest + 8, 120);
  const auto train = [&](const char* optimizer, size_t size, bool in_place) {
    TestChunk chunk(optimizer, std::span(weights).first(size));
    for (uint64_t step = 0; step < 8; ++step) {
      chunk.Update({0.01, 0.7, step}, std::span(gradients).subspan(step, size), in_place);
    }
    return chunk;
  };
  for (const char* optimizer : kOptimizerCases) {
    TestChunk expected = train(optimizer, kLongest, true);
    for (const float value : expected.memory()) ASSERT_TRUE(std::isfinite(value)) << optimizer;
    ForEachTarget([&] {
      for (const size_t size : kAwkwardSizes) {
        for (const bool in_place : {true, false}) {
          TestChunk chunk = train(optimizer, size, in_place);
          for (size_t array = 0; array <= kMaxSlots; ++array) {
            EXPECT_TRUE(SameBits(chunk.Array(array), expected.Array(array).first(size)))
                << optimizer << ", size " << size << ", array " << array;
          }
        }
      }
    });
  }
}

TEST(OptimizerTest, AFrozenChunkIsCopied) {
  const std::vector<float> values = {1, 2, 3};
  TestChunk chunk("weight_decay = 1, group = [{match = 'w', frozen = true}]", values);
  for (const bool in_place : {true, false}) {
    chunk.Update({.lr = 1}, values, in_place);
    EXPECT_TRUE(SameBits(chunk.Array(0), values));
  }
}

TEST(OptimizerTest, TheStateOfADeadUnitReachesZero) {
  ForEachTarget([] {
    const std::vector<float> ones(17, 1);
    const std::vector<float> zeros(17, 0);
    TestChunk chunk("kind = 'adam', betas = [0.9, 0.9]", ones);
    for (uint64_t step = 0; step < 1000; ++step) {
      chunk.Update({0.01, 1, step}, step == 0 ? ones : zeros);
    }
    EXPECT_TRUE(SameBits(chunk.Array(1), zeros));
    EXPECT_TRUE(SameBits(chunk.Array(2), zeros));
  });
}

TEST(OptimizerTest, AZeroGradientIsHarmlessWithTheSmallestEps) {
  const std::vector<float> weights = {1};
  TestChunk chunk("kind = 'adam', eps = 1e-300", weights);
  chunk.Update({.lr = 1}, std::vector<float>{0});
  EXPECT_EQ(chunk.Array(0)[0], 1);
}

TEST(OptimizerTest, NanIsNeverHidden) {
  ForEachTarget([] {
    TestChunk chunk("kind = 'adam'", std::vector<float>(17, 1));
    chunk.Update({.lr = 1}, std::vector<float>(17, NAN));
    for (size_t array = 0; array <= kMaxSlots; ++array) {
      for (const float value : chunk.Array(array)) EXPECT_TRUE(std::isnan(value));
    }
  });
}

}  // namespace
}  // namespace pawl
