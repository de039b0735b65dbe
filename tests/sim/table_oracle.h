#ifndef PAWL_TESTS_SIM_TABLE_ORACLE_H_
#define PAWL_TESTS_SIM_TABLE_ORACLE_H_

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "common/model/plan.h"
#include "proto/checkpoint.pb.h"
#include "ps/optimizer/optimizer.h"
#include "tests/sim/scenario.h"

namespace pawl::sim {

// The ids that a slice uses in a table: a few of a dozen, with repeats.
std::vector<int64_t> IdsOfSlice(size_t table, uint64_t seed);

// Turns the rows of those ids into their gradients, as ComputeGradient does for a tensor.
void ComputeRowGradients(bool async, size_t table, uint64_t seed, std::span<float> rows);

// One table of the fault-free run, in plain maps.
class TableOracle {
 public:
  struct Gradient {
    uint32_t uses = 0;
    std::vector<float> values;
  };
  using Gradients = std::map<int64_t, Gradient>;

  // `scenario` and `plan` outlive it.
  TableOracle(const Scenario& scenario, const Plan& plan, int table)
      : scenario_(&scenario), plan_(&plan), table_(table) {}

  // Of the slices from `first` on, in a subtree of `count`.
  Gradients Sum(uint64_t step, uint32_t first, uint32_t count) const;
  static double SquaredNorm(const Gradients& gradients);
  void Commit(uint64_t step, const Gradients& gradients, double lr, double clip, bool skipped);

  std::map<int64_t, std::vector<float>> Weights() const;
  // Adds its two stores.
  void Describe(proto::SavedRows& rows) const;

 private:
  struct Record {
    uint64_t step = 0;
    std::vector<float> values;
  };
  using Store = std::map<int64_t, Record>;

  const proto::TableSpec& spec() const { return plan_->model.tables(table_); }
  const TensorRule& rule() const { return plan_->table_rules[table_]; }
  const TableLimits& limits() const { return plan_->table_limits[table_]; }
  uint32_t CountOf(int64_t id) const;

  const Scenario* scenario_;
  const Plan* plan_;
  int table_;
  Store rows_;
  Store counts_;
};

}  // namespace pawl::sim

#endif  // PAWL_TESTS_SIM_TABLE_ORACLE_H_
