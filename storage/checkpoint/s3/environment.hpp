#pragma once

#include "storage/checkpoint/s3/http.hpp"

namespace shardwire::s3 {

/// How to reach the store. Only environment variables count: no file or metadata service is read.
struct Environment {
  HttpOptions http;
  std::string session_token;
  std::string endpoint;  ///< Empty for Amazon's.
  int max_attempts;

  /// Throws `invalid_argument` if the credentials are missing, or a variable is invalid.
  static Environment read();

  /// The bucket's HTTP address, without a slash at the end.
  std::string address_of(const std::string& bucket) const;
};

}  // namespace shardwire::s3
