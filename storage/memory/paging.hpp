// Having the system read pages of mapped files before they are touched.
#pragma once

#include <shardwire/status.hpp>

#include <cstdint>
#include <span>

namespace shardwire {

std::size_t page_bytes();
/// The start of the page that holds `address`.
std::byte* page_of(const void* address);

/// Starts to read all the pages under these ranges, and waits for none.
void request_pages(std::span<const std::span<const std::byte>> ranges);

/// Has the system read well ahead in a mapping that is about to be used from end to end.
void expect_one_pass(std::span<const std::byte> mapping);

/// Waits for the pages under a range. A device's error gives a failure, where touching the page
/// would raise SIGBUS.
Status await_pages(std::span<const std::byte> range);

}  // namespace shardwire
