// Owns the objects behind one kind of HIP handle.
#pragma once
#include <cstdint>
#include <memory>
#include <unordered_map>

namespace standin {

// Handles are serial numbers, so a destroyed, invented or mistyped one is never valid by luck.
inline uintptr_t last_handle = 0x10000;

template <class Handle, class Object>
class Handles {
 public:
  template <class... Arguments>
  Handle create(Arguments&&... arguments) {
    const auto handle = reinterpret_cast<Handle>(last_handle += 16);
    objects_[handle] = std::make_shared<Object>(std::forward<Arguments>(arguments)...);
    return handle;
  }

  std::shared_ptr<Object> find(Handle handle) const {
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  bool destroy(Handle handle) { return objects_.erase(handle); }

  auto begin() const { return objects_.begin(); }
  auto end() const { return objects_.end(); }

 private:
  std::unordered_map<Handle, std::shared_ptr<Object>> objects_;
};

}  // namespace standin
