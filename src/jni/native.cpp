// The native methods of java/src/main/java/ferrule/Native.java, which sees to it that handles are alive. Text
// crosses as bytes, because JNI's strings are not UTF-8. Nothing here throws a C++ exception.
#include <jni.h>

#include <bit>
#include <cstring>
#include <limits>

#include "bindings/c_api.h"
#include "bindings/model.h"
#include "ferrule/error.h"

namespace {

/// Null, with an exception pending, where memory runs out.
jbyteArray to_java(JNIEnv* env, const char* bytes, jsize size) {
  jbyteArray array = env->NewByteArray(size);
  if (array) env->SetByteArrayRegion(array, 0, size, reinterpret_cast<const jbyte*>(bytes));
  return array;
}

void throw_error(JNIEnv* env, jclass native, jint code, const char* message) {
  jmethodID fail = env->GetStaticMethodID(native, "fail", "(I[B)V");
  if (!fail) return;
  if (jbyteArray text = to_java(env, message, std::strlen(message)))
    env->CallStaticVoidMethod(native, fail, code, text);
}

}  // namespace

extern "C" {

JNIEXPORT jbyteArray JNICALL Java_ferrule_Native_send(JNIEnv* env, jclass native, jint request,
                                                      jbyteArray bytes, jint size) {
  // Not a critical section, which would stall the collector for as long as a model runs.
  jbyte* copy = env->GetByteArrayElements(bytes, nullptr);
  if (!copy) return nullptr;
  const char* reply = nullptr;
  int64_t reply_size = 0;
  const int32_t code =
      ferrule_model_request(request, reinterpret_cast<char*>(copy), size, &reply, &reply_size);
  env->ReleaseByteArrayElements(bytes, copy, JNI_ABORT);
  if (code == 0 && reply_size <= std::numeric_limits<jsize>::max()) return to_java(env, reply, reply_size);
  if (code == 0) {
    throw_error(env, native, static_cast<jint>(ferrule::Code::ResourceExhausted),
                "a result takes over 2 GB, not counting its tensors");
  } else {
    throw_error(env, native, code, ferrule_last_error());
  }
  return nullptr;
}

JNIEXPORT void JNICALL Java_ferrule_Native_freeModel(JNIEnv*, jclass, jlong model) {
  ferrule_model_free(model);
}

JNIEXPORT void JNICALL Java_ferrule_Native_freeTensor(JNIEnv*, jclass, jlong owner) {
  ferrule_tensor_free(owner);
}

JNIEXPORT jobject JNICALL Java_ferrule_Native_buffer(JNIEnv* env, jclass, jlong address, jint size) {
  return env->NewDirectByteBuffer(std::bit_cast<void*>(address), size);
}

JNIEXPORT jlong JNICALL Java_ferrule_Native_address(JNIEnv* env, jclass, jobject buffer) {
  return reinterpret_cast<jlong>(env->GetDirectBufferAddress(buffer));
}
}
