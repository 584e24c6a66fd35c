#include "bindings.hpp"

namespace ferrule::python {

nb::str strOf(std::string_view name) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size is passed.
  PyObject* text = PyUnicode_DecodeUTF8(name.data(), std::ssize(name), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(text);
}

std::string textOf(nb::handle object) {
  const nb::str text(object);
  Py_ssize_t size = 0;
  if (const char* bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size)) return {bytes, static_cast<size_t>(size)};
  PyErr_Clear();
  const auto escaped = nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape"));
  if (escaped.is_valid()) return {escaped.c_str(), escaped.size()};
  PyErr_Clear();
  return nb::repr(text).c_str();
}

}  // namespace ferrule::python
