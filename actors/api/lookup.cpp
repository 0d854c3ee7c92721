// The forward and backward passes through a set of features.
#include <shardwire/training.hpp>

#include "actors/requests/planned_call.hpp"
#include "actors/runtime/waiting.hpp"
#include "actors/worker/session.hpp"
#include "storage/kernels/bag_kernels.hpp"
#include "storage/kernels/row_kernels.hpp"

namespace shardwire::detail {
namespace {

// `read` keeps about this many bytes of rows on their way, and at least two tables. That keeps the
// shards busy, while the rows are still in the cache when they are pooled.
constexpr std::size_t bytes_ahead = std::size_t{4} << 20U;

BatchPlan plan_keys(const Table& table, std::span<const std::span<const Key>> lists,
                    View<std::uint32_t>& unique_indices) {
  std::size_t count = 0;
  for (const std::span<const Key> keys : lists) count += keys.size();
  if (count > max_batch_keys)
    fail(Code::invalid_argument, "{} keys are more than the {} that a call may have", count,
         max_batch_keys);
  unique_indices = allocate<std::uint32_t>(count);
  return plan_unique(lists, table.definition().routing, Training::session_of(table)->shards(),
                     unique_indices.span());
}

View<float> rows_for(const Table& table, const BatchPlan& plan) {
  return PlannedCall::allocate_rows(*Training::session_of(table),
                                    plan.keys.size() * table.definition().dim);
}

std::shared_ptr<PlannedCall> planned_call(const Table& table, wire::Batch::Operation operation,
                                          const BatchPlan& plan, View<float> rows) {
  return make_recycled<PlannedCall>(Training::session_of(table), Training::state_of(table),
                                    Training::priority_of(table), operation, plan, std::move(rows));
}

/// A feature's bags, in the form that the kernels take, without their keys.
struct Layout {
  explicit Layout(const Feature& feature)
      : is_mean(feature.pooling == Pooling::mean), first(feature.first), stride(feature.stride) {
    if (!feature.weights.empty() && feature.weights.size() != feature.keys.size())
      fail(Code::invalid_argument, "{} ids need as many weights, not {}", feature.keys.size(),
           feature.weights.size());
    std::size_t skipped = 0;
    if (const auto& starts = feature.starts) {
      if (!std::ranges::is_sorted(*starts) ||
          (!starts->empty() && starts->back() > feature.keys.size()))
        fail(Code::invalid_argument, "the offsets must never decrease, nor exceed the {} ids",
             feature.keys.size());
      skipped = starts->empty() ? feature.keys.size() : starts->front();
      ends.resize(starts->size(), static_cast<std::uint32_t>(feature.keys.size() - skipped));
      for (std::size_t bag = 1; bag < starts->size(); ++bag)
        ends[bag - 1] = static_cast<std::uint32_t>((*starts)[bag] - skipped);
    }
    entries = feature.keys.size() - skipped;
    if (!feature.weights.empty())
      weights.assign(feature.weights.data() + skipped,
                     feature.weights.data() + feature.weights.size());
  }

  /// Throws unless all the bags' vectors lie inside an array of `floats`.
  void check_fit(std::size_t dim, std::size_t floats) const {
    const std::size_t bags = ends.empty() ? entries : ends.size();
    if (bags != 0 && (stride < dim || first + ((bags - 1) * stride) + dim > floats))
      fail(Code::invalid_argument, "a feature's vectors do not fit an array of {} floats", floats);
  }

  bool operator==(const Layout&) const = default;

  std::vector<std::uint32_t> ends;
  std::vector<float> weights;
  std::size_t entries = 0;
  bool is_mean;
  std::size_t first;
  std::size_t stride;
};

}  // namespace

struct Lookup::Planned {
  void plan_if_needed() {
    if (!std::exchange(is_planned, true)) plan = plan_keys(table, key_lists, unique_indices);
  }

  void start(Fetch fetch) {
    plan_if_needed();
    pull = {};
    call = nullptr;
    call =
        planned_call(table, fetch == Fetch::creating_rows ? wire::Batch::PULL : wire::Batch::PEEK,
                     plan, rows_for(table, plan));
    pull = RowCall::start(call);
    is_started = true;
  }

  /// Calls `kernel(bagging, position)` for each feature.
  void for_each_feature(std::size_t floats, float factor, const auto& kernel) const {
    std::span<const std::uint32_t> indices = unique_indices.span();
    for (const Layout& layout : layouts) {
      layout.check_fit(table.definition().dim, floats);
      kernel(Bagging{layout.ends, indices.first(layout.entries), layout.weights, layout.stride,
                     layout.is_mean, factor},
             std::min(layout.first, floats));
      indices = indices.subspan(layout.entries);
    }
  }

  void finish(std::span<float> vectors) {
    is_started = false;
    std::exchange(pull, {}).wait().value();
    const View<float> rows = std::exchange(call, nullptr)->take_rows();
    for_each_feature(vectors.size(), 1, [&](const Bagging& bags, std::size_t position) {
      pool_rows(bags, table.definition().dim, rows.data(), vectors.data() + position);
    });
  }

  std::size_t row_bytes() const {
    return plan.keys.size() * table.definition().dim * sizeof(float);
  }

  Table table;
  std::vector<Layout> layouts{};
  std::vector<std::span<const Key>>
      key_lists{};  // The caller's, and valid only until it is planned.
  bool is_planned = false;
  BatchPlan plan{};
  View<std::uint32_t> unique_indices{};  // Of all features' entries, in order.
  bool is_started = false;
  std::shared_ptr<PlannedCall> call{};
  Rpc pull{};
};

Lookup::Lookup(const std::vector<Table>& tables, std::span<const Feature> features) {
  tables_.reserve(tables.size());
  for (const Table& table : tables) tables_.push_back({table});
  for (const Feature& feature : features) {
    Planned& planned = tables_.at(feature.table);
    planned.key_lists.push_back(feature.keys.last(planned.layouts.emplace_back(feature).entries));
  }
}

Lookup::Lookup(Lookup&& other) noexcept = default;
Lookup::~Lookup() = default;

void Lookup::prefetch(std::span<const Fetch> fetches) {
  for (std::size_t i = 0; i < tables_.size(); ++i)
    fetches[i] == Fetch::nothing ? tables_[i].plan_if_needed() : tables_[i].start(fetches[i]);
}

bool Lookup::has(std::span<const Feature> features) const {
  std::vector<std::size_t> features_seen(tables_.size());
  std::vector<std::size_t> entries_seen(tables_.size());
  for (const Feature& feature : features) {
    const Planned& planned = tables_.at(feature.table);
    const std::size_t number = features_seen[feature.table]++;
    if (number >= planned.layouts.size() || planned.layouts[number] != Layout(feature))
      return false;
    const auto keys = feature.keys.last(planned.layouts[number].entries);
    const auto indices =
        planned.unique_indices.span().subspan(entries_seen[feature.table], keys.size());
    const auto key_at = [unique = planned.plan.keys.data()](std::uint32_t index) {
      return unique[index];
    };
    if (!std::ranges::equal(indices, keys, {}, key_at)) return false;
    entries_seen[feature.table] += keys.size();
  }
  return std::ranges::equal(tables_, features_seen, {},
                            [](const Planned& planned) { return planned.layouts.size(); });
}

void Lookup::read(std::span<const Fetch> fetches, std::span<float> vectors) {
  std::size_t finished = 0;
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < tables_.size(); ++i) {
    if (!tables_[i].is_started) tables_[i].start(fetches[i]);
    bytes += tables_[i].row_bytes();
    for (; finished + 1 < i && (bytes > bytes_ahead || tables_[finished].pull.ready());
         ++finished) {
      bytes -= tables_[finished].row_bytes();
      tables_[finished].finish(vectors);
    }
  }
  for (; finished < tables_.size(); ++finished) tables_[finished].finish(vectors);
}

struct Gradient::Sum {
  Sum(const Table& table, BatchPlan keys) : plan(std::move(keys)), rows(rows_for(table, plan)) {
    fill_interruptibly(rows.span(), 0.0F);
  }

  BatchPlan plan;
  View<float> rows;
};

Gradient::Gradient(Table table) : table_(std::move(table)) {}
Gradient::Gradient(Gradient&& other) noexcept = default;
Gradient::~Gradient() = default;

void Gradient::add(const Lookup& lookup, std::size_t table, std::span<const float> vectors,
                   float factor) {
  const Lookup::Planned& planned = lookup.tables_.at(table);
  if (planned.plan.keys.empty()) return;
  Sum sum(table_, planned.plan);
  planned.for_each_feature(vectors.size(), factor, [&](const Bagging& bags, std::size_t position) {
    spread_to_rows(bags, table_.definition().dim, vectors.data() + position, sum.rows.data());
  });
  sums_.push_back(std::move(sum));
}

void Gradient::merge() {
  if (sums_.size() < 2) return;
  std::vector<std::span<const Key>> lists;
  lists.reserve(sums_.size());
  for (const Sum& sum : sums_) lists.emplace_back(sum.plan.keys.span());
  View<std::uint32_t> unique_indices;
  Sum total(table_, plan_keys(table_, lists, unique_indices));
  std::span<const std::uint32_t> indices = unique_indices.span();
  for (const Sum& sum : sums_) {
    spread_to_rows({{}, indices.first(sum.plan.keys.size()), {}}, table_.definition().dim,
                   sum.rows.data(), total.rows.data());
    indices = indices.subspan(sum.plan.keys.size());
  }
  sums_.clear();
  sums_.push_back(std::move(total));
}

View<float> Gradient::rows() {
  merge();
  return sums_.empty() ? View<float>() : sums_.front().rows;
}

double Gradient::squared_norm() { return sum_of_squares(rows().span()); }

Rpc Gradient::send(float learning_rate) {
  merge();
  if (sums_.empty()) return {};
  validate_learning_rate(learning_rate).value();
  Sum sum = std::move(sums_.front());
  sums_.clear();
  std::atomic<float>& rate = Training::state_of(table_)->learning_rate;
  const float usual_rate = rate.exchange(learning_rate);
  Rpc update =
      RowCall::start(planned_call(table_, wire::Batch::UPDATE, sum.plan, std::move(sum.rows)));
  rate = usual_rate;
  return update;
}

}  // namespace shardwire::detail
