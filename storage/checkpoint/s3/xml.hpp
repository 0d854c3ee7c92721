#pragma once

#include <string>
#include <vector>

namespace shardwire::s3 {

/// An element of a response. S3 uses no attributes that matter.
struct Xml {
  std::string name;
  std::string text;
  std::vector<Xml> children;

  /// The root element. It has no name if `document` is not XML.
  static Xml parse(std::string document);

  /// The text of the first child called `child_name`. Empty if there is none.
  std::string text_of(std::string_view child_name) const;
};

std::string escape_xml(std::string_view text);

}  // namespace shardwire::s3
