#pragma once

#include <functional>

#include "engine/arguments.hpp"

namespace tilewise {

/// A function that adds nodes to a graph, in a form that Python can call and a file can name.
class Builder {
 public:
  struct Parameter {
    std::string name;
    std::optional<nlohmann::json> fallback;
  };

  /// `signature` is as in "sum(x, axes=[0])", with defaults in JSON. `build` takes those
  /// parameters, after the graph if it needs that, and returns a `Value`, `Values` or nothing.
  template <class Build>
  Builder(std::string_view signature, std::string_view what, Build build)
      : Builder(signature, what) {
    adapt(std::function(build));
  }

  /// `arguments` is an object, by parameter name.
  Values operator()(Graph& graph, const ArgumentReader& reader,
                    const nlohmann::json& arguments) const;

  std::string name;
  std::vector<Parameter> parameters;
  std::string summary;
  /// True if no argument need be a tensor, so that the caller must name the graph.
  bool takes_graph = false;

 private:
  /// One call's arguments, by position.
  struct Arguments {
    template <class T> void get(int index, T& value) const {
      read(index, [&](const nlohmann::json& given) { reader.read(given, value); });
    }
    void read(int index, const std::function<void(const nlohmann::json&)>& use) const;

    const Builder& builder;
    const ArgumentReader& reader;
    const nlohmann::json& json;
  };

  Builder(std::string_view signature, std::string_view what);

  template <class Result, class... Types> void adapt(const std::function<Result(Types...)>& build) {
    adapt(std::function([=](Graph&, Types... values) { return build(values...); }));
    takes_graph = false;
  }

  template <class Result, class... Types>
  void adapt(const std::function<Result(Graph&, Types...)>& build) {
    ensure(sizeof...(Types) == parameters.size(), "a builder does not match its signature");
    takes_graph = true;
    build_ = [=](Graph& graph, const Arguments& arguments) -> Values {
      std::tuple<std::decay_t<Types>...> values;
      int next = 0;
      std::apply([&](auto&... each) { (arguments.get(next++, each), ...); }, values);
      const auto call = [&](const auto&... each) { return build(graph, each...); };
      if constexpr (std::is_void_v<Result>) {
        std::apply(call, values);
        return {};
      } else {
        return {std::apply(call, values)};
      }
    };
  }

  std::function<Values(Graph&, const Arguments&)> build_;
};

/// Every builder that Python binds and that stored graphs name.
const std::vector<Builder>& builders();
const Builder& find_builder(const std::string& name);

}  // namespace tilewise
