// The little that is wrapped around WebGL 2.

export class Program {
  /** @type {Map<string, WebGLUniformLocation | null>} */
  #locations = new Map();

  /**
   * @param {WebGL2RenderingContext} gl
   * @param {string} vertex
   * @param {string} fragment
   * @param {string} defined A name for the preprocessor.
   */
  constructor(gl, vertex, fragment, defined) {
    this.gl = gl;
    this.program = gl.createProgram();
    const logs = [vertex, fragment].map((source, place) => {
      const shader = /** @type {WebGLShader} */ (gl.createShader(place ? gl.FRAGMENT_SHADER : gl.VERTEX_SHADER));
      gl.shaderSource(shader, source.replace("\n", `\n#define ${defined}\n`));
      gl.compileShader(shader);
      gl.attachShader(this.program, shader);
      return gl.getShaderInfoLog(shader);
    });
    gl.linkProgram(this.program);
    if (!gl.getProgramParameter(this.program, gl.LINK_STATUS)) {
      throw new Error(`The graphics driver refused a shader: ${logs.join(" ")} ${gl.getProgramInfoLog(this.program)}`);
    }
  }

  use() {
    this.gl.useProgram(this.program);
    return this;
  }

  /** @param {string} name */
  at(name) {
    if (!this.#locations.has(name)) this.#locations.set(name, this.gl.getUniformLocation(this.program, name));
    return this.#locations.get(name) ?? null;
  }

  /** @param {Record<string, number[]>} values Uniforms of one to four floats. */
  set(values) {
    const { gl } = this;
    for (const [name, value] of Object.entries(values)) {
      [gl.uniform1fv, gl.uniform2fv, gl.uniform3fv, gl.uniform4fv][value.length - 1].call(gl, this.at(name), value);
    }
  }
}

/**
 * A texture that is read texel by texel. It stays bound to its unit.
 * @type {(gl: WebGL2RenderingContext, unit: number) => WebGLTexture}
 */
export function makeTexture(gl, unit) {
  const texture = gl.createTexture();
  gl.activeTexture(gl.TEXTURE0 + unit);
  gl.bindTexture(gl.TEXTURE_2D, texture);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
  gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
  return texture;
}

/**
 * Resolves once all that was asked for is drawn. Without this wait, a slow device falls seconds behind the mouse.
 * @param {WebGL2RenderingContext} gl
 */
export async function finished(gl) {
  const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
  gl.flush();
  while (fence && gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED) {
    await new Promise((resolve) => setTimeout(resolve, 2));
  }
  gl.deleteSync(fence);
}
