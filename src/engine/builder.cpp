#include "engine/builder.hpp"

#include "base/text.hpp"

namespace tilewise {

Builder::Builder(std::string_view signature, std::string_view what)
    : name(signature.substr(0, signature.find('('))), summary(what) {
  for (std::string word : words(std::string(signature.substr(name.size() + 1)))) {
    word.pop_back();  // A comma, or the closing parenthesis.
    const std::size_t equals = word.find('=');
    Parameter& parameter = parameters.emplace_back(word.substr(0, equals));
    if (equals != std::string::npos)
      parameter.fallback = nlohmann::json::parse(word.substr(equals + 1));
  }
}

void Builder::Arguments::read(int index,
                              const std::function<void(const nlohmann::json&)>& use) const {
  const auto& [parameter, fallback] = builder.parameters[index];
  try {
    if (json.contains(parameter)) return use(json[parameter]);
    if (!fallback) reject("it is missing.");
    use(*fallback);
  } catch (const InputError& error) {
    reject("argument '{}': {}", parameter, error.what());
  }
}

Values Builder::operator()(Graph& graph, const ArgumentReader& reader,
                           const nlohmann::json& arguments) const {
  if (!arguments.is_object()) reject("its arguments must be an object.");
  for (const auto& argument : arguments.items()) {
    if (std::ranges::count(parameters, argument.key(), &Parameter::name) == 0)
      reject("it has no parameter '{}'.", argument.key());
  }
  return build_(graph, {*this, reader, arguments});
}

const Builder& find_builder(const std::string& name) {
  const auto found = std::ranges::find(builders(), name, &Builder::name);
  if (found != builders().end()) return *found;
  Names known;
  for (const Builder& builder : builders()) known.push_back(builder.name);
  reject("there is no such operation.{}", suggestion(name, known));
}

}  // namespace tilewise
