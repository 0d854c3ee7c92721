// Under mpirun: every collective, reduction and type must give what Open MPI gives. Floats may
// differ because another reduction order rounds differently. MPI reduces the 16-bit types, which it
// lacks, as doubles.
#include <fmt/core.h>

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "apps/bench/mpi_job.hpp"

namespace sw = shardwire;

namespace {

template <class T>
constexpr bool is_half = std::is_class_v<T>;

/// What MPI is given in place of a T.
template <class T>
using Wide = std::conditional_t<is_half<T>, double, T>;

template <class T>
Wide<T> wide(T value) {
  if constexpr (is_half<T>) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

template <class T>
MPI_Datatype mpi_type() {
  const std::array types{MPI_FLOAT,   MPI_DOUBLE,  MPI_DOUBLE, MPI_DOUBLE,
                         MPI_INT32_T, MPI_INT64_T, MPI_BYTE};
  return types.at(static_cast<std::size_t>(sw::type_of<T>()));
}

/// Compares every collective with MPI's, for one element type on one group.
template <class T>
class Trial {
 public:
  Trial(sw::Group group, MPI_Comm comm, std::size_t count)
      : group_(std::move(group)), comm_(comm), count_(count), input_(count) {
    std::mt19937 random(group_.group_rank() + count);
    for (T& value : input_) {
      const float number = std::ldexp(static_cast<float>(random() % 4000) - 2000, -10);
      value = static_cast<T>(std::is_integral_v<T> ? std::abs(number * 8) : number);
      if constexpr (std::is_signed_v<T> && std::is_integral_v<T>) value -= 8;
      wide_.push_back(wide(value));
    }
    for (int group_rank = 0; group_rank < group_.size(); ++group_rank) {
      firsts_.push_back(static_cast<int>(group_.block(count, group_rank).first));
      counts_.push_back(static_cast<int>(group_.block(count, group_rank).count));
    }
  }

  void run() {
    move();
    if constexpr (sizeof(T) > 1) {
      for (const sw::Op op :
           {sw::Op::sum, sw::Op::product, sw::Op::min, sw::Op::max, sw::Op::average}) {
        reduce(op);
      }
    }
  }

 private:
  void expect(const char* call, std::span<const T> ours, std::span<const Wide<T>> theirs,
              std::optional<sw::Op> op = {}) const {
    const bool rounds = op && op != sw::Op::min && op != sw::Op::max && !std::is_integral_v<T>;
    const double unit = std::array{0x1p-24, 0x1p-53, 0x1p-8, 0x1p-11, 0.0, 0.0, 0.0}.at(
        static_cast<std::size_t>(sw::type_of<T>()));
    const double size = group_.size();
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const auto wanted =
          op == sw::Op::average ? theirs[i] / static_cast<Wide<T>>(size) : theirs[i];
      // Inputs are below 2. A 16-bit result is rounded once, and any other at each step.
      const double scale =
          op == sw::Op::product || is_half<T> ? std::abs(static_cast<double>(wanted)) : 2 * size;
      const double tolerance =
          is_half<T> ? (1.01 * unit * scale) + 0x1p-24 : 2 * size * unit * scale;
      const auto got = wide(ours[i]);
      if (rounds ? std::abs(static_cast<double>(got - wanted)) <= tolerance : got == wanted)
        continue;
      throw std::runtime_error(fmt::format("{} of {} of type {}, op {}: element {} is {}, not {}",
                                           call, count_, static_cast<int>(sw::type_of<T>()),
                                           op ? static_cast<int>(*op) : -1, i, got, wanted));
    }
  }

  void reduce(sw::Op op) {
    MPI_Op theirs =
        std::array{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_SUM}.at(static_cast<int>(op));
    const auto count = static_cast<int>(count_);
    std::vector<Wide<T>> expected(count_);
    std::vector<T> values = input_;
    group_.all_reduce(values, op).wait().value();
    MPI_Allreduce(wide_.data(), expected.data(), count, mpi_type<T>(), theirs, comm_);
    expect("all_reduce", values, expected, op);

    std::vector<T> first = values;
    MPI_Bcast(first.data(), static_cast<int>(count_ * sizeof(T)), MPI_BYTE, 0, comm_);
    values = input_;
    group_.all_reduce(values, op).wait().value();
    if (!std::ranges::equal(std::as_bytes(std::span(first)), std::as_bytes(std::span(values)))) {
      throw std::runtime_error("a second run's bits differ from the first run's on group rank 0");
    }

    const int root = group_.size() - 1;
    values = input_;
    group_.reduce(values, root, op).wait().value();
    MPI_Reduce(wide_.data(), expected.data(), count, mpi_type<T>(), theirs, root, comm_);
    group_.group_rank() == root ? expect("reduce", values, expected, op)
                                : expect("reduce", values, wide_);

    std::vector<T> block(counts_[group_.group_rank()]);
    values = input_;
    group_.reduce_scatter(input_, block, op).wait().value();
    group_.reduce_scatter(values, op).wait().value();
    MPI_Reduce_scatter(wide_.data(), expected.data(), counts_.data(), mpi_type<T>(), theirs, comm_);
    expect("reduce_scatter", block, expected, op);
    expect("reduce_scatter in place",
           std::span(values).subspan(firsts_[group_.group_rank()], block.size()), expected, op);
  }

  void move() {
    const int size = group_.size();
    const int group_rank = group_.group_rank();
    const auto count = static_cast<int>(count_);
    MPI_Datatype type = mpi_type<T>();
    std::vector<T> values = input_;
    std::vector<Wide<T>> expected = wide_;
    group_.broadcast(values, size / 2).wait().value();
    MPI_Bcast(expected.data(), count, type, size / 2, comm_);
    expect("broadcast", values, expected);

    group_.all_gather(std::span(input_).first(counts_[group_rank]), values).wait().value();
    MPI_Allgatherv(wide_.data(), counts_[group_rank], type, expected.data(), counts_.data(),
                   firsts_.data(), type, comm_);
    expect("all_gather", values, expected);

    if (size > 1) {
      const int next = (group_rank + 1) % size;
      const int previous = (group_rank + size - 1) % size;
      sw::wait_all(std::array{group_.send(input_, next), group_.receive(values, previous)}).value();
      MPI_Sendrecv(wide_.data(), count, type, next, 0, expected.data(), count, type, previous, 0,
                   comm_, MPI_STATUS_IGNORE);
      expect("receive", values, expected);
    }

    // Higher group ranks send fewer elements, and some pairs send none.
    const auto between = [&](int from, int to) {
      return (from + to) % 3 == 2 ? 0 : count / (size + from + (2 * to));
    };
    std::vector<int> sends(size);
    std::vector<int> receives(size);
    for (int other = 0; other < size; ++other) {
      sends[other] = between(group_rank, other);
      receives[other] = between(other, group_rank);
    }
    std::vector<int> sent(size + 1);
    std::vector<int> received(size + 1);
    std::inclusive_scan(sends.begin(), sends.end(), sent.begin() + 1);
    std::inclusive_scan(receives.begin(), receives.end(), received.begin() + 1);
    values.resize(received.back());
    group_
        .all_to_all(std::span(input_).first(sent.back()),
                    std::vector<std::size_t>(sends.begin(), sends.end()), values,
                    std::vector<std::size_t>(receives.begin(), receives.end()))
        .wait()
        .value();
    MPI_Alltoallv(wide_.data(), sends.data(), sent.data(), type, expected.data(), receives.data(),
                  received.data(), type, comm_);
    expect("all_to_all", values, expected);
    group_.barrier().wait().value();
  }

  sw::Group group_;
  MPI_Comm comm_;
  std::size_t count_;
  std::vector<T> input_;
  std::vector<Wide<T>> wide_;
  std::vector<int> firsts_;
  std::vector<int> counts_;
};

template <class... Types>
void try_types(const sw::Group& group, MPI_Comm comm) {
  for (const std::size_t count : {1, 5, 1000, 150'001})
    (Trial<Types>(group, comm, count).run(), ...);
}

void try_all(const sw::Group& group, MPI_Comm comm) {
  try_types<float, double, sw::BFloat16, sw::Float16, std::int32_t, std::int64_t, std::uint8_t>(
      group, comm);
}

}  // namespace

int main() try {
  sw::bench::MpiJob job;
  const sw::Worker& worker = job.worker();
  try_all(worker.world(), MPI_COMM_WORLD);

  // The odd ranks and the even ones, each from the highest down.
  std::vector<int> ranks;
  for (int rank = worker.size() - 1; rank >= 0; --rank) {
    if (rank % 2 == worker.rank() % 2) ranks.push_back(rank);
  }
  MPI_Comm half = nullptr;
  MPI_Comm_split(MPI_COMM_WORLD, worker.rank() % 2, -worker.rank(), &half);
  try_all(worker.group(ranks).value(), half);
  job.finish();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
