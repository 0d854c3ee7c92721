// Asking the kernel to read pages of mapped files before they are touched.
#pragma once

#include <shardwire/status.hpp>

#include <cstdint>
#include <span>

namespace shardwire {

std::size_t page_bytes();
/// The start of the page that holds `address`.
std::byte* page_of(const void* address);

/// Starts reading all the pages under these ranges, without waiting.
void request_pages(std::span<const std::span<const std::byte>> ranges);

/// Asks for aggressive read-ahead in a mapping that is about to be read sequentially.
void expect_one_pass(std::span<const std::byte> mapping);

/// Turns read-ahead off in a mapping of which only a small part may be read.
void expect_random_reads(std::span<const std::byte> mapping);

/// Waits until the pages under `range` are in memory. An I/O error or a truncated file gives a
/// failure here, whereas touching the page would raise SIGBUS.
Status await_pages(std::span<const std::byte> range);

}  // namespace shardwire
