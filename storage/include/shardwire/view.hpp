// Reference-counted memory, which holds every page of a table and every payload of a frame.
#pragma once

#include <cassert>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

namespace shardwire {

/// Owns or borrows a range of bytes, for as long as a view of it exists.
class Resource {
 public:
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;
  virtual ~Resource() = default;

  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }

  /// Stops using borrowed memory, by moving to memory of its own. Does nothing if it owns its
  /// bytes already. No other thread may be using the resource.
  virtual void detach() noexcept {}

 protected:
  explicit Resource(std::span<std::byte> bytes) : bytes_(bytes) {}
  void move_to(std::span<std::byte> bytes) { bytes_ = bytes; }

 private:
  std::span<std::byte> bytes_;
};

/// An array of T inside a resource. A resource's bytes can move, and views follow them, so keep the
/// view and not its `data()`. A view of const T gives no write access.
template <class T>
class View {
 public:
  View() = default;
  explicit View(std::shared_ptr<Resource> resource)
      : resource_(std::move(resource)), size_(resource_->bytes().size() / sizeof(T)) {}

  template <class U>
    requires std::is_same_v<T, const U>
  View(View<U> other)
      : resource_(std::move(other.resource_)), offset_(other.offset_), size_(other.size_) {}

  View(const View&) = default;
  View& operator=(const View&) = default;
  View(View&& other) noexcept
      : resource_(std::move(other.resource_)),
        offset_(other.offset_),
        size_(std::exchange(other.size_, 0)) {}
  View& operator=(View&& other) noexcept {
    resource_ = std::move(other.resource_);
    offset_ = other.offset_;
    size_ = std::exchange(other.size_, 0);
    return *this;
  }
  ~View() = default;

  T* data() const {
    return resource_ ? reinterpret_cast<T*>(resource_->bytes().data() + offset_) : nullptr;
  }
  std::size_t size() const { return size_; }
  bool empty() const { return size() == 0; }
  std::span<T> span() const { return {data(), size()}; }
  /// Like `as<U>().span()`.
  template <class U>
    requires(std::is_const_v<U> || !std::is_const_v<T>)
  std::span<U> span_of() const {
    return {reinterpret_cast<U*>(data()), size() * sizeof(T) / sizeof(U)};
  }
  std::conditional_t<std::is_const_v<T>, const Resource, Resource>* resource() const {
    return resource_.get();
  }

  /// Copies nothing. The range must lie inside this view.
  View slice(std::size_t first, std::size_t count) const {
    assert(first + count <= size());
    return {resource_, offset_ + (first * sizeof(T)), count};
  }

  /// The same bytes, which must be aligned for U, as an array of U. Drops a partial last element.
  template <class U>
    requires(std::is_const_v<U> || !std::is_const_v<T>)
  View<U> as() const& {
    return {resource_, offset_, size() * sizeof(T) / sizeof(U)};
  }

  template <class U>
    requires(std::is_const_v<U> || !std::is_const_v<T>)
  View<U> as() && {
    return {std::move(resource_), offset_, std::exchange(size_, 0) * sizeof(T) / sizeof(U)};
  }

  /// Calls `Resource::detach`, which affects all views of the resource.
  void detach() const {
    if (resource_) resource_->detach();
  }

  /// Empties this view. If its memory was borrowed, no other view touches that memory afterwards.
  void give_back() {
    if (resource_.use_count() > 1) resource_->detach();
    *this = {};
  }

 private:
  template <class>
  friend class View;

  View(std::shared_ptr<Resource> resource, std::size_t offset, std::size_t size)
      : resource_(std::move(resource)), offset_(offset), size_(size) {}

  std::shared_ptr<Resource> resource_;
  std::size_t offset_ = 0;
  std::size_t size_ = 0;
};

using Bytes = View<const std::byte>;
using MutableBytes = View<std::byte>;

}  // namespace shardwire
