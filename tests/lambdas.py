"""Functions of the kinds that people put in a Lambda. Run by any Python from 2.7, it prints their bytecode."""

import base64
import json
import marshal

FOLLOWED = {
    "resize": "f = lambda x: tf.image.resize_images(x, (12, 20))",
    "resize by an alias": "f = lambda x: ktf.image.resize_images(x, [7, 50], align_corners=True) / 255.0 - 0.5",
    "resize after an import": (
        "def f(x):\n    from keras.backend import tf as other\n    return other.image.resize_images(x, (9, 9), 1)"
    ),
    "resize by area": (
        "def f(x, size=(8, 13)):\n    import tensorflow as t\n    height, width = size\n"
        "    return t.image.resize_images(x, size=(height, width // 2), method=t.image.ResizeMethod.AREA)"
    ),
    "resize to a closure's size": "f = (lambda h, w: lambda x: K.tf.image.resize_bicubic(x, (h, w)))(30, 11)",
    "resize as TensorFlow 2": "f = lambda x: tf.image.resize(x, [10, 16])",
    "resize by cubes": "f = lambda x: tf.image.resize(x, [10, 47], method='bicubic')",
    "resize by the nearest": "f = lambda x: tf.image.resize(x, [7, 11], 'nearest')",
    "rows and columns": "f = lambda x: x[:, 6:17, 2:-3, :]",
    "every second pixel": "f = lambda x: x[:, -16::2, ::2] / 127.5 - 1.0",
    "a box": "f = lambda x: tf.image.crop_to_bounding_box(x, 3, 0, 10, 30)",
    "grey": "f = lambda x: tf.image.rgb_to_grayscale(x)",
    "grey by a sum": "f = lambda x: K.sum(x / 3.0, axis=3, keepdims=True)",
    "grey by a mean": "f = lambda x: K.expand_dims(K.mean(x, -1), 3)",
    "grey by slices": "f = lambda x: 0.21 * x[:, :, :, :1] + 0.72 * x[:, :, :, 1:2] + 0.07 * x[:, :, :, -1:]",
    "grey by weights": "f = lambda x: tf.reduce_sum(x * [0.3, 0.6, 0.1], 3)[..., None]",
    "one channel": "f = lambda x: x[:, :, :, 1, tf.newaxis]",
    "bgr": "f = lambda x: x[..., ::-1] - np.array([104.0, 117.0, 124.0])",
    "yuv": "f = lambda x: tf.image.rgb_to_yuv(tf.cast(x, tf.float32) / 255.0)",
    "hsv": "f = lambda x: tf.image.rgb_to_hsv(x / 255.0)",
    "standardised": "f = lambda x: tf.image.per_image_standardization(x)",
    "an angle": "f = lambda x: tf.multiply(tf.atan(x / 20.0 - 6), 2)",
    "clipped": "f = lambda x: K.clip(K.tanh(x / 100.0 - 1), -0.5, 0.3)",
}
NOT_FOLLOWED = {
    "a size from outside": "f = lambda x: tf.image.resize_images(x, (HEIGHT, WIDTH))",
    "their own function": "f = lambda x: resize_images(x, (12, 20))",
    "OpenCV": "f = lambda x: cv2.resize(x, (12, 20))",
    "Keras's enlarging": "f = lambda x: K.resize_images(x, 2, 2, 'channels_last')",
    "an unknown option": "f = lambda x: tf.image.resize(x, (12, 20), preserve_aspect_ratio=True)",
    "a mean of the batch": "f = lambda x: x - K.mean(x)",
}


def defined(source, **names):
    exec(source, names)
    return names["f"]


def as_keras_saves(function):
    closure = [cell.cell_contents for cell in function.__closure__ or ()]
    return [base64.b64encode(marshal.dumps(function.__code__)).decode(), function.__defaults__, closure or None]


if __name__ == "__main__":
    print(json.dumps({name: as_keras_saves(defined(text)) for name, text in dict(FOLLOWED, **NOT_FOLLOWED).items()}))
