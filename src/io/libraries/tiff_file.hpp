#pragma once

#include <tiffio.h>

#include <mutex>

#include "io/libraries/libraries.hpp"

namespace tilewise::libraries {

/// An open TIFF file, whose errors are exceptions.
class TiffFile {
 public:
  /// What the pages of one array have in common.
  struct PageFormat {
    /// Planes of samples, rows, columns, and interleaved samples.
    Shape shape;
    int bits;
    int sample_format;

    bool operator==(const PageFormat&) const = default;
  };

  struct Page {
    std::uint64_t offset;
    PageFormat format;
    /// It is a thumbnail, or a coarser level of a pyramid.
    bool is_reduced;
  };

  /// `mode` is as for `TIFFOpen`.
  TiffFile(std::string path, const char* mode);
  TiffFile(const TiffFile&) = delete;
  TiffFile& operator=(const TiffFile&) = delete;
  ~TiffFile() = default;

  TIFF* get() const { return handle_.get(); }
  const std::string& path() const { return path_; }
  /// Throws the library's last error unless a call has gone well.
  void check(bool is_well) const;

  /// A field of the present page.
  template <class T> T field(ttag_t tag, T unset = {}) const {
    TIFFGetField(get(), tag, &unset);
    return unset;
  }

  /// Leaves the first page as the present one.
  std::vector<Page> pages();
  Encoding encoding(const PageFormat& format) const;
  /// Decodes the strips or tiles that a box of the page's shape overlaps. It is thread-safe.
  void read(const Page& page, const Box& box, const Landing& landing);

 private:
  std::string path_;
  bool writes_;
  std::string error_;
  std::unique_ptr<TIFF, void (*)(TIFF*)> handle_{nullptr, TIFFClose};
  std::mutex guard_;
};

}  // namespace tilewise::libraries
