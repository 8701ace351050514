// The GLSL programs: one that colours points and triangles, and one that shades the picture by its depths.

export const KINDS = { rgb: 0, height: 1, ramp: 2, classes: 3, file: 4 };
export const ATTRIBUTES = { position: 0, rgb: 1, value: 2, category: 3, overlay: 4, selected: 5 };

export const GEOMETRY_VERTEX = `#version 300 es
layout(location = ${ATTRIBUTES.position}) in vec3 position;
layout(location = ${ATTRIBUTES.rgb}) in vec4 rgb;
layout(location = ${ATTRIBUTES.value}) in float value;
layout(location = ${ATTRIBUTES.category}) in float category;
layout(location = ${ATTRIBUTES.overlay}) in float overlay;
layout(location = ${ATTRIBUTES.selected}) in float selected;

uniform mat3 viewFromWorld;
uniform vec3 corner;       // The node's, from the eye.
uniform vec2 focal;
uniform vec4 projection;   // Clip z and w, each as a factor of the depth and a constant.
uniform vec3 slabNormal;
uniform vec2 slabRange;
uniform vec3 size;         // The least and the greatest in pixels, and the size at a w of 1.
uniform int kind;
uniform vec2 range;
uniform vec3 ramp[5];
uniform vec3 plain;
uniform vec4 tint;
uniform float mark;        // 0 for what is outlined, which is never hidden.
uniform float nudge;       // Metres towards the eye, so that a copy of a point wins over it.
uniform sampler2D palette; // The colour of no class, and then each class's. Hidden ones are transparent.

out vec3 color;
out vec4 place;            // In the view's frame, and whether it is shown.
out float across;

vec3 along(float amount) {
  float at = clamp((amount - range.x) / (range.y - range.x), 0.0, 1.0) * 4.0;
  int below = min(int(at), 3);
  return mix(ramp[below], ramp[below + 1], at - float(below));
}

vec4 classColor(float index) {
  return texelFetch(palette, ivec2(index >= 0.0 ? int(index) + 1 : 0, 0), 0);
}

void main() {
  vec4 own = classColor(category);
  color = plain;
  if (kind == ${KINDS.rgb} && rgb.a > 0.0) color = rgb.rgb;
  if (kind == ${KINDS.height}) color = along(position.z);
  if (kind == ${KINDS.ramp} && !isnan(value) && value > -2e38) color = along(value);
  if (kind == ${KINDS.classes}) color = own.rgb;
  color = mix(color, tint.rgb, tint.a);
  if (overlay >= 0.0) color = classColor(overlay).rgb;
  if (selected > 0.0) color = vec3(1.0, 0.3, 0.85);

  vec3 view = viewFromWorld * (position + corner);
  place = vec4(view, own.a);
  across = (dot(position, slabNormal) - slabRange.x) / (slabRange.y - slabRange.x);
  gl_Position = vec4(view.xy * focal, projection.xz * view.z + projection.yw);
  if (nudge > 0.0) {
    vec2 nearer = projection.xz * (view.z - nudge) + projection.yw;
    gl_Position.z = gl_Position.w * nearer.x / nearer.y;
  }
  gl_PointSize = clamp(size.z / gl_Position.w, size.x, size.y);
#ifdef POINTS
  if (own.a < 0.5 * mark || across < 0.0 || across > 1.0) gl_Position = vec4(2.0, 2.0, 2.0, 1.0);
  place.w = gl_PointSize;
#endif
}`;

export const GEOMETRY_FRAGMENT = `#version 300 es
precision highp float;
uniform float mark;
in vec3 color;
in vec4 place;
in float across;
out vec4 result;

void main() {
#ifdef POINTS
  if (place.w > 3.5 && length(gl_PointCoord - 0.5) > 0.5) discard;
  result = vec4(color, mark);
#else
  vec3 normal = normalize(cross(normalize(dFdx(place.xyz)), normalize(dFdy(place.xyz))));
  if (place.w < 0.5 || across < 0.0 || across > 1.0) discard;
  result = vec4(color * (0.42 + 0.62 * abs(dot(normal, normalize(vec3(0.35, -0.5, 0.8))))), mark);
#endif
}`;

export const SHADING_VERTEX = `#version 300 es
void main() {
  gl_Position = vec4(gl_VertexID == 1 ? 3.0 : -1.0, gl_VertexID == 2 ? 3.0 : -1.0, 0.0, 1.0);
}`;

// Eye-dome lighting (Boucheny, 2009): a pixel is darker the more of its neighbours stand in front of it.
export const SHADING_FRAGMENT = `#version 300 es
precision highp float;
uniform highp sampler2D colors;
uniform highp sampler2D depths;
uniform vec4 projection;
uniform float focal;
uniform float ratio;       // Device pixels in one of the page's.
uniform float strength;
uniform vec4 outlined;     // The lowest and highest pixels between which an outline may lie.
out vec4 result;

const vec3 BACKGROUND = vec3(0.063, 0.078, 0.106);

ivec2 neighbour(vec2 offset) {
  return clamp(ivec2(gl_FragCoord.xy + offset * ratio), ivec2(0), textureSize(depths, 0) - 1);
}

float depthAt(vec2 offset) {
  return texelFetch(depths, neighbour(offset), 0).r;
}

float markAt(vec2 offset) {
  return texelFetch(colors, neighbour(offset), 0).a;
}

vec4 depthsOf(vec4 stored) {
  vec4 clip = 2.0 * min(stored, 0.9999999) - 1.0;
  return (clip * projection.w - projection.y) / (projection.x - clip * projection.z);
}

void main() {
  vec4 own = texelFetch(colors, ivec2(gl_FragCoord.xy), 0);
  float stored = texelFetch(depths, ivec2(gl_FragCoord.xy), 0).r;
  result = vec4(BACKGROUND, 1.0);
  if (stored < 1.0) {
    vec4 near = vec4(depthAt(vec2(1, 1)), depthAt(vec2(-1, -1)), depthAt(vec2(2, -2)), depthAt(vec2(-2, 2)));
    float depth = depthsOf(vec4(stored)).x;
    float pixel = (projection.z * depth + projection.w) / focal;
    vec4 rise = max(depth - depthsOf(near), 0.0);
    float occlusion = dot(rise / (rise + pixel * vec4(6.0, 6.0, 12.0, 12.0)), vec4(0.25));
    result.rgb = own.rgb * exp(-strength * occlusion * (0.5 + 0.5 * own.a));
  }
  if (all(greaterThanEqual(gl_FragCoord.xy, outlined.xy)) && all(lessThanEqual(gl_FragCoord.xy, outlined.zw))) {
    float marks = markAt(vec2(2, 0)) * markAt(vec2(-2, 0)) * markAt(vec2(0, 2)) * markAt(vec2(0, -2));
    if (own.a > 0.5 && marks < 0.5) result = vec4(1.0);
  }
}`;
