#include "train/variable_io.hpp"

#include "planner/graph_request.hpp"

namespace tilewise {

void load_variable(Variables& variables, const std::string& name, const Volume& source) {
  const Type& type = variables.type(name);
  ensure(entries(type.shape) == entries(source.shape), "a variable is loaded from another size");
  variables.replace(name, [&](const Box& box, std::byte* target) {
    with_type(type.dtype, [&]<class T>() {
      read_reshaped(source, type.shape, box, std::span(reinterpret_cast<T*>(target), volume(box)));
    });
  });
}

void write_variable(Variables& variables, const std::string& name, const Array& values) {
  ensure(std::ssize(values.values) == entries(variables.shape(name)),
         "a variable is set from another size");
  variables.fill(name, [&](Index first, std::span<double> part) {
    std::copy_n(values.values.begin() + first, part.size(), part.begin());
  });
}

std::map<std::string, Array> read_variables(Runtime& runtime) {
  std::map<std::string, Array> all;
  for (const std::string& name : runtime.variables.names()) {
    if (!name.ends_with(gradient_suffix)) all[name] = runtime.read(name);
  }
  return all;
}

}  // namespace tilewise
