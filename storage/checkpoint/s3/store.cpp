#include "storage/checkpoint/s3/store.hpp"

#include <algorithm>

#include "proto/failure.hpp"
#include "storage/checkpoint/s3/download.hpp"
#include "storage/checkpoint/s3/upload.hpp"

namespace shardwire::s3 {
namespace {

class ObjectVersion final : public Disk::Version {
 public:
  explicit ObjectVersion(Object object) : object_(std::move(object)) {
    // A response to HEAD would have no body to explain a failure.
    const HttpResponse response = read();
    if (response.status != 404) etag_ = object_.etag_in(response);
  }

  void replace(std::span<const std::byte> bytes) override {
    HttpResponse response =
        object_.send({.verb = "replace",
                      .method = "PUT",
                      .headers = {etag_.empty() ? "if-none-match: *" : "if-match: " + etag_},
                      .body = bytes,
                      .expected = {404, 412}});
    if (response.status >= 400) {
      // The condition also fails if an attempt succeeded, and its response was lost.
      response = read();
      if (!std::ranges::equal(std::as_bytes(std::span(response.body)), bytes))
        fail(Code::busy, "another job has just replaced {:?}", object_.url().text());
    }
    etag_ = object_.etag_in(response);
  }

 private:
  HttpResponse read() const {
    return object_.send({.verb = "read", .method = "GET", .expected = {404}});
  }

  Object object_;
  std::string etag_;  // Empty if the object is missing.
};

class Store final : public Disk {
 public:
  // A folder is only a prefix of keys, and an object is durable as soon as it exists.
  void make_folder(const Path& /*folder*/) override {}
  void sync_folder(const Path& /*folder*/) override {}

  std::map<std::string, std::uint64_t> list(const Path& folder) override {
    const Object object = object_at(folder);
    const std::string& key = object.url().key;
    Request request{.verb = "list",
                    .method = "GET",
                    .query = {{"delimiter", "/"}, {"list-type", "2"}},
                    .is_for_bucket = true};
    if (!key.empty()) request.query["prefix"] = key + "/";
    std::map<std::string, std::uint64_t> sizes;
    while (true) {
      const Xml page = object.xml_in(object.send(request), "ListBucketResult");
      for (const Xml& entry : page.children) {
        const std::string name = Path(entry.text_of("Key")).filename();
        if (!name.empty()) sizes[name] = object.size_in(entry.text_of("Size"));
      }
      if (page.text_of("IsTruncated") != "true") return sizes;
      const std::string next = page.text_of("NextContinuationToken");
      if (std::exchange(request.query["continuation-token"], next) == next || next.empty())
        object.refuse_response("it does not lead to the next page");
    }
  }

  std::unique_ptr<Version> version_of(const Path& file) override {
    return std::make_unique<ObjectVersion>(object_at(file));
  }

  std::shared_ptr<void> lock(const Path& file) override {
    fail(Code::invalid_argument, "the object {:?} cannot be locked", file.native());
  }

  void rename(const Path& from, const Path& /*to*/) override {
    fail(Code::invalid_argument, "the object {:?} cannot be renamed", from.native());
  }

  std::unique_ptr<File> create(const Path& file) override {
    return std::make_unique<Upload>(object_at(file));
  }

  void remove(const Path& file) override {
    object_at(file).send({.verb = "remove", .method = "DELETE", .expected = {404}});
  }

  Bytes map(const Path& file) override { return download(object_at(file)); }

 private:
  Object object_at(const Path& path) const { return {client_, parse_url(path).value()}; }

  std::shared_ptr<HttpClient> client_ = std::make_shared<HttpClient>();
};

}  // namespace

std::unique_ptr<Disk> make_store() { return std::make_unique<Store>(); }

}  // namespace shardwire::s3
