#include "ps/checkpoint/shard_io/column_checks.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/base/strings.h"
#include "common/job/format.h"
#include "common/model/columns.h"
#include "ps/checkpoint/tensors/table_weights.h"

namespace pawl {
namespace {

using ColumnNames = google::protobuf::RepeatedPtrField<std::string>;

std::string SpellColumns(const ColumnNames& names) {
  return Excerpt(fmt::format("{}", fmt::join(names, ", ")));
}

bool TakesTensor(const Plan& plan, const std::string& name) {
  const auto matches = [&](const std::string& pattern) { return MatchesPattern(pattern, name); };
  return std::ranges::count(plan.model.tensors(), name, &proto::TensorSpec::name) > 0 &&
         std::ranges::none_of(plan.job.model().init_exclude(), matches);
}

const std::string* FirstNotIn(const ColumnNames& names, const ColumnNames& others) {
  const auto found = std::ranges::find_if(
      names, [&](const std::string& name) { return std::ranges::count(others, name) == 0; });
  return found == names.end() ? nullptr : &*found;
}

}  // namespace

Status CheckSameMeaning(const proto::Manifest& source, const Plan& plan, const Path& path) {
  const proto::DataSettings was = WithColumnsOf(source.model(), source.job().data());
  const proto::DataSettings is = WithColumnsOf(plan.model, plan.job.data());
  const bool continues = plan.job.model().has_continue_from();
  const auto differ = [&](std::string_view key, const std::string& before, const std::string& now,
                          std::string_view weights) {
    return Status::BadInput(fmt::format(
        "{} is {} in {} and {} here, so the weights would mean something else; restore it, or "
        "leave out {} with {}model.init_exclude",
        key, before, path.string(), now, weights, continues ? "model.init_from and " : ""));
  };
  for (const auto& [key, before, now] :
       {std::tuple("numeric", &was.numeric(), &is.numeric()),
        std::tuple("categorical", &was.categorical(), &is.categorical()),
        std::tuple("lists", &was.lists(), &is.lists())}) {
    if (std::ranges::equal(*before, *now) || !std::ranges::is_permutation(*before, *now)) continue;
    return Status::BadInput(fmt::format("data.{} must have the order that it has in {}: {}", key,
                                        path.string(), fmt::join(*before, ", ")));
  }

  if (!source.job().model().has_kind() || !plan.job.model().has_kind()) return {};
  const auto takes = [&](const char* name) { return TakesTensor(plan, name); };
  if (!is.numeric().empty() && was.numeric_size() == is.numeric_size() &&
      std::ranges::any_of(std::array{"linear.weight", "layers.0.weight", "numeric.mean"}, takes)) {
    constexpr std::string_view kWeights = "linear.weight, layers.0.weight and numeric.*";
    if (!std::ranges::equal(was.numeric(), is.numeric(), SameIgnoringCase))
      return differ("data.numeric", SpellColumns(was.numeric()), SpellColumns(is.numeric()),
                    kWeights);
    const auto name = [](const proto::DataSettings& data) {
      return ChoiceName(*proto::DataSettings::NumericTransform_descriptor()->FindValueByNumber(
          data.numeric_transform()));
    };
    if (name(was) != name(is))
      return differ("data.numeric_transform", name(was), name(is), kWeights);
  }

  // An id comes from its column's name, letter case and all. Columns may come or go, but not both.
  const auto id_columns = [](const proto::DataSettings& data) {
    ColumnNames names = data.categorical();
    names.MergeFrom(data.lists());
    return names;
  };
  const ColumnNames before = id_columns(was);
  const ColumnNames now = id_columns(is);
  const bool takes_rows = std::ranges::any_of(plan.model.tables(), [&](const auto& table) {
    return !IsExcludedTable(plan.job.model(), table);
  });
  const std::string* gone = FirstNotIn(before, now);
  const std::string* added = FirstNotIn(now, before);
  if (takes_rows && gone != nullptr && added != nullptr) {
    return differ("a column of data.categorical or data.lists", fmt::format("'{}'", Excerpt(*gone)),
                  fmt::format("'{}'", Excerpt(*added)), "the tables");
  }
  // Each of these has ids of its own.
  const auto kind = [](const proto::DataSettings& data) -> std::string {
    if (data.format() == proto::DataSettings::LIBSVM) return "libsvm";
    return data.format() == proto::DataSettings::LIBFFM ? "libffm" : "one with columns";
  };
  if (takes_rows && kind(was) != kind(is))
    return differ("data.format", kind(was), kind(is), "the tables");
  if (continues && source.job().model().loss() != plan.job.model().loss()) {
    return Status::BadInput(
        fmt::format("model.loss is another than in {}; model.init_from takes the weights alone",
                    path.string()));
  }
  return {};
}

}  // namespace pawl
