#ifndef PAWL_PYTHON_GIL_H_
#define PAWL_PYTHON_GIL_H_

#include <Python.h>
#include <cxxabi.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace pawl::python {

// Lets go of the calling thread's GIL until it is destroyed.
//
// Once the interpreter is exiting, Python before 3.14 ends a daemon thread that asks for the GIL by
// unwinding its stack. With pybind11's guards that aborts the process. Here the thread sleeps
// instead, until the process has gone.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(Give()) {}
  ~ReleasedGil() { Take(); }
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;

  // Holds the GIL again during `call`. For the thread that let go of it.
  template <typename Call>
  auto Retaken(Call call) const {
    struct Release {
      ~Release() { Give(); }
    };
    Take();
    const Release release;
    return UnlessEnded(call);
  }

  // If Python ends while a daemon thread is still in a call, the process then ends without static
  // destructors. They would free what RocksDB or Arrow is using for that thread.
  static void GuardExit() {
    Py_AtExit([] {
      if (released_ == 0) return;
      const auto end = [](int status, void*) {
        // As exit does. fflush would wait for a thread that is reading standard input.
        fcloseall();
        _exit(status);
      };
      on_exit(end, nullptr);  // The last to be added runs first.
    });
  }

 private:
  static PyThreadState* Give() {
    ++released_;
    return PyEval_SaveThread();
  }

  template <typename Call>
  static auto UnlessEnded(Call call) {
    try {
      return call();
    } catch (const abi::__forced_unwind&) {
      while (true) pause();
    }
  }

  void Take() const {
    UnlessEnded([&] { PyEval_RestoreThread(thread_); });
    --released_;
  }

  static inline int released_ = 0;  // Threads. It changes only under the GIL.
  PyThreadState* thread_;
};

}  // namespace pawl::python

#endif  // PAWL_PYTHON_GIL_H_
