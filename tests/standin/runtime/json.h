// Members of the event log's JSON objects, each after a comma. No text of ours needs escaping.
#pragma once
#include <string>
#include <type_traits>

namespace standin {

template <class Value>
std::string json_field(const std::string& name, const Value& value) {
  if constexpr (std::is_arithmetic_v<Value>)
    return ",\"" + name + "\":" + std::to_string(value);
  else
    return ",\"" + name + "\":\"" + value + "\"";
}

}  // namespace standin
