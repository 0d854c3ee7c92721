#include "storage/checkpoint/s3/upload.hpp"

#include "proto/failure.hpp"

namespace shardwire::s3 {

// If the store does not answer, a lifecycle rule has to remove the parts.
Upload::~Upload() {
  if (id_.empty()) return;
  std::ignore = status_of_running([&] {
    object_.send(
        {.verb = "abort", .method = "DELETE", .query = {{"uploadId", id_}}, .is_retried = false});
  });
}

// S3 allows 10,000 parts of up to 5 GiB, so the size doubles after every 1,000.
std::size_t Upload::part_bytes() const { return std::size_t{8} << (20 + (etags_.size() / 1000)); }

void Upload::append(std::span<const std::byte> bytes) {
  status_.value();
  status_ = status_of_running([&] {
    while (!bytes.empty()) {
      if (part_.size() == part_bytes()) send_part();
      const auto taken = bytes.first(std::min(bytes.size(), part_bytes() - part_.size()));
      part_.reserve(part_bytes());
      part_.insert(part_.end(), taken.begin(), taken.end());
      bytes = bytes.subspan(taken.size());
    }
  });
  status_.value();
}

void Upload::sync() {
  status_.value();
  status_ = status_of_running([&] {
    if (id_.empty())
      object_.send({.verb = "write", .method = "PUT", .body = part_});
    else
      complete();
  });
  status_.value();
  status_ = failure(Code::protocol_error, "{:?} is already complete", object_.url().text());
}

void Upload::send_part() {
  if (id_.empty()) {
    const Request create{.verb = "create", .method = "POST", .query = {{"uploads", ""}}};
    id_ = object_.xml_in(object_.send(create), "InitiateMultipartUploadResult").text_of("UploadId");
    if (id_.empty()) object_.refuse_response("it has no UploadId");
  }
  etags_.push_back(object_.etag_in(
      object_.send({.verb = "write",
                    .method = "PUT",
                    .query = {{"partNumber", std::to_string(etags_.size() + 1)}, {"uploadId", id_}},
                    .body = part_})));
  sent_bytes_ += part_.size();
  part_.clear();
}

void Upload::complete() {
  send_part();
  std::string parts = "<CompleteMultipartUpload>";
  for (std::size_t i = 0; i < etags_.size(); ++i) {
    parts += fmt::format("<Part><PartNumber>{}</PartNumber><ETag>{}</ETag></Part>", i + 1,
                         escape_xml(etags_[i]));
  }
  parts += "</CompleteMultipartUpload>";
  HttpResponse response = object_.send({.verb = "complete",
                                        .method = "POST",
                                        .query = {{"uploadId", id_}},
                                        .body = std::as_bytes(std::span(parts)),
                                        .expected = {404}});
  if (response.status == 404) {
    // The upload is also unknown if an attempt completed it, and its response was lost.
    const HttpResponse head = object_.send({.verb = "find", .method = "HEAD", .expected = {404}});
    if (head.status == 404 || object_.size_in(head.header("content-length")) != sent_bytes_)
      fail(Code::system_error, "the store has dropped the upload of {:?}", object_.url().text());
  } else {
    object_.xml_in(std::move(response), "CompleteMultipartUploadResult");
  }
  id_.clear();
}

}  // namespace shardwire::s3
