#include "storage/checkpoint/s3/xml.hpp"

#include <rapidxml/rapidxml.hpp>

#include <algorithm>
#include <memory>

namespace shardwire::s3 {
namespace {

Xml copy_element(const rapidxml::xml_node<>& node) {
  Xml element{node.name(), node.value(), {}};
  for (const auto* child = node.first_node(); child != nullptr; child = child->next_sibling())
    element.children.push_back(copy_element(*child));
  return element;
}

}  // namespace

Xml Xml::parse(std::string document) try {
  const auto parsed = std::make_unique<rapidxml::xml_document<>>();
  parsed->parse<rapidxml::parse_no_data_nodes>(document.data());
  return parsed->first_node() == nullptr ? Xml() : copy_element(*parsed->first_node());
} catch (const rapidxml::parse_error&) {
  return {};
}

std::string Xml::text_of(std::string_view child_name) const {
  const auto found = std::ranges::find(children, child_name, &Xml::name);
  return found == children.end() ? "" : found->text;
}

std::string escape_xml(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '&' || letter == '<')
      escaped += letter == '&' ? "&amp;" : "&lt;";
    else
      escaped += letter;
  }
  return escaped;
}

}  // namespace shardwire::s3
