#include "history.hpp"

#include <algorithm>
#include <numeric>

namespace simulation {
namespace {

using Row = std::span<const float>;

bool ended_before(const Event& first, const Event& second) {
  return first.ended != 0 && first.ended < second.started;
}

bool issued_before(const Event& first, const Event& second) {
  return first.rank == second.rank && first.started <= second.started;
}

/// Calls `visit(read, key, row)` for each row that a call returned.
void each_row_read(const History& history, const auto& visit) {
  for (const Event& read : history) {
    for (std::size_t slot = 0; read.ok && slot < read.rows.size() / dim; ++slot) {
      visit(read, read.keys[slot], Row(read.rows).subspan(slot * dim, dim));
    }
  }
}

void check_write_in_row(const Event& write, const Event& read, sw::Key key, Row row) {
  const float seen = row[*write.column];
  const auto whole = static_cast<float>(std::ranges::count(write.keys, key));
  guarantee(seen == 0 || seen == whole, "a write is applied once, with its repeats summed");
  if (write.ok && (ended_before(write, read) || issued_before(write, read))) {
    guarantee(seen == whole, "a read sees acknowledged writes, and its worker's earlier ones");
  }
  if (!write.ok && !write.may_have_applied)
    guarantee(seen == 0, "a write that says it did nothing did nothing");
  if (ended_before(read, write)) guarantee(seen == 0, "a read sees no later write");
}

/// Once a worker's write is visible in a row, any earlier write by that worker that is missing from
/// the row must never appear in it.
void check_order(const History& history, const std::vector<const Event*>& writes, sw::Key key,
                 Row row) {
  for (const Event* earlier : writes) {
    const bool later_write_visible = std::ranges::any_of(writes, [&](const Event* later) {
      return issued_before(*earlier, *later) && row[*later->column] != 0;
    });
    if (!later_write_visible || row[*earlier->column] != 0) continue;
    each_row_read(history, [&](const Event&, sw::Key other_key, Row other) {
      guarantee(other_key != key || other[*earlier->column] == 0,
                "a write lands before its worker's next one, or never");
    });
  }
}

void check_nothing_is_taken_back(const History& history, const Event& read, sw::Key key, Row row) {
  each_row_read(history, [&](const Event& later, sw::Key other_key, Row other) {
    if (other_key != key || !ended_before(read, later)) return;
    guarantee(std::ranges::equal(row, other, std::less_equal()), "what a read has seen stays");
  });
}

}  // namespace

void guarantee(bool holds, const char* which) {
  if (!holds) throw std::runtime_error(std::string("broken: ") + which);
}

void check_rows(const History& history) {
  std::vector<const Event*> writes;
  for (const Event& event : history) {
    if (event.column) writes.push_back(&event);
  }
  each_row_read(history, [&](const Event& read, sw::Key key, Row row) {
    for (const Event* write : writes) check_write_in_row(*write, read, key, row);
    const float total = std::reduce(row.begin() + 1, row.end() - 1);
    guarantee(row.front() == total && row.back() == total, "a row is never seen half written");
    std::vector<const Event*> to_this_row = writes;
    std::erase_if(to_this_row,
                  [&](const Event* write) { return std::ranges::count(write->keys, key) == 0; });
    check_order(history, to_this_row, key, row);
    check_nothing_is_taken_back(history, read, key, row);
  });
}

void check_barriers(const History& history, int workers) {
  std::vector<std::vector<const Event*>> entries(workers);
  for (const Event& event : history) {
    if (event.is_barrier) entries[event.rank].push_back(&event);
  }
  for (const auto& ours : entries) {
    for (std::size_t round = 0; round < ours.size(); ++round) {
      if (!ours[round]->ok) continue;
      for (const auto& theirs : entries) {
        guarantee(round < theirs.size() && !ended_before(*ours[round], *theirs[round]),
                  "a barrier releases nobody before all have entered");
        const bool flushed = std::ranges::none_of(history, [&](const Event& write) {
          return write.column && issued_before(write, *theirs[round]) &&
                 write.ended > ours[round]->ended;
        });
        guarantee(flushed, "entering a barrier flushes the caller's writes");
      }
    }
  }
}

}  // namespace simulation
