# Script: writes OUTPUT, a source file that holds the text of HEADERS, named relative to ROOT.
set(entries "")
foreach(header IN LISTS HEADERS)
  file(RELATIVE_PATH name ${ROOT} ${header})
  file(READ ${header} bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  string(APPEND entries "      {\"${name}\", \"${name}\", \"${bytes}\"},\n")
endforeach()

string(SHA256 digest "${entries}")

file(WRITE ${OUTPUT} "#include \"jit/headers.hpp\"

const char* const gemmloom::jit::built_in_digest = \"${digest}\";

const gemmloom::jit::Headers& gemmloom::jit::built_in_headers() {
  static const auto* const headers = new Headers{
${entries}  };
  return *headers;
}
")
